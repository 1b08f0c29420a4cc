# Before every case. Slurm's accounting lags, so these wait until it has caught up.
exec 2>&1
t() { "$@"; echo "[$?]"; }
q() { sbatch --parsable "$@"; }
w() { sbatch --wait --quiet "$@"; }
await() { until eval "$1"; do sleep 0.3; done; }
shows() { await "[[ \$(squeue -h -t all -j $1 -o '%T %r' | sort -u | xargs) == '$2' ]]"; }
running() { shows "$1" 'RUNNING None'; }
ended() {
    await "[[ -z \$(squeue -h -j $1) ]] && sacct -nPX -j $1 -o partition | grep -q . &&
        (( \$(sacct -nX -j $1 | wc -l) >= \$(squeue -hr -t CD,F -j $1 | wc -l) )) &&
        ! sacct -nP -j $1 -o state,jobname | grep -qE 'PENDING|RUNNING|REQUEUED|allocation'"
}
outcome() { ended "$1"; sacct -nP -j "$1" -o jobid,state,exitcode | grep -v '\.[0-9]*|' | sort; }
script() { { echo '#!/bin/bash'; cat; } > "${1:-job.sh}"; }
gate='until [ -e go ]; do sleep 0.2; done'
