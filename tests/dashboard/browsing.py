"""A person at a real browser: on a laptop, on a phone, or with a keyboard alone."""

from playwright.sync_api import expect

from ..support.processes import ADMIN_TOKEN

SCREENS = {
    "laptop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True},
    "keyboard": {"viewport": {"width": 1280, "height": 720}},
}
MARKUP = "<script>alert(1)</script><img src=x>"
MOST_TABS = 400
# Past the page's end, Firefox's Tab goes to its own toolbar and does not come round.
KEY_TOWARDS = """(it) => it !== document.activeElement && (
    document.activeElement.compareDocumentPosition(it) & Node.DOCUMENT_POSITION_PRECEDING
        ? "Shift+Tab" : "Tab")"""

expect.set_options(timeout=45_000)


class Person:
    def __init__(self, page, way):
        self.page, self.way = page, way

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def sees(self, text):
        expect(self.page.get_by_text(text).locator("visible=true").first).to_be_visible()

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    def reach(self, element):
        expect(element).to_be_visible()
        expect(element).to_be_enabled()
        for _ in range(MOST_TABS if self.way == "keyboard" else 0):
            if not (key := element.evaluate(KEY_TOWARDS)):
                return
            self.page.keyboard.press(key)
        assert self.way != "keyboard", f"Tab never reaches {element}"

    def press(self, element, twice=False):
        element = self.button(element) if isinstance(element, str) else element
        self.reach(element)
        if self.way == "keyboard":
            for _ in range(1 + twice):
                self.page.keyboard.press("Enter")
        elif twice:
            element.dblclick(delay=60)
        else:
            element.click()  # Quick taps near each other would count as a double one.

    def type(self, label, text, within=None):
        field = (within or self.page).get_by_label(label, exact=True)
        self.reach(field)
        field.fill(text)

    def submit(self, opener, verb, twice=False, **fields):
        self.press(opener)
        for label, text in fields.items():
            self.type(label.replace("_", " "), text, self.dialog)
        self.press(self.button(verb, self.dialog), twice)

    def sign_in(self, path="/", token=ADMIN_TOKEN):
        self.page.goto(path)
        self.type("Your token", token)
        self.page.keyboard.press("Enter")
        expect(self.button("Sign out")).to_be_visible()
        return self.page

    def assert_all_in_view(self):
        """Nothing lies off the screen's side, not even in a table that scrolls."""
        expect(self.page.locator(".loading")).to_have_count(0)
        too_wide = """[...document.querySelectorAll("html, .scrolls:has(table)")]
            .filter((it) => it.scrollWidth > Math.min(it.clientWidth, screen.width) + 1)
            .map((it) => it.innerText.slice(0, 200))"""
        assert self.page.evaluate(too_wide) == [], self.page.url
