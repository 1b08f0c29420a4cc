"""Directories, as mappings from paths to bytes."""

AWKWARD_FILES = {
    "two words.txt": b"space",
    "caf\u00e9/na\u00efve e\u0301.txt": b"accents",
    "new\nline/a\nb": b"newline",
    "100% [a]*?#+&;.txt": b"marks",
    "empty": b"",
}


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def read_tree(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}
