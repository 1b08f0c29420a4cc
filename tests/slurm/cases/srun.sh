## tasks across nodes
script <<'E'
#SBATCH -N 2 --ntasks-per-node 2 -o out
srun sh -c 'echo $SLURM_PROCID $SLURM_NODEID $SLURM_LOCALID $SLURM_NTASKS $SLURM_GTIDS $SLURM_STEP_ID' | sort
srun sh -c 'echo $SLURMD_NODENAME' | sort -u | wc -l
E
w job.sh
## steps of other sizes
script <<'E'
#SBATCH -N 2 --ntasks-per-node 2 -o out
for flags in '-N1 -n1' -n1 -n2 -n3 -N1 '-n4 -m cyclic' '-N1 -n1 -r1' '-n5' -N3 '-N1 -n1 -c2' \
    '-N1 -n1 --exact' '-N1 -n1 -J other' '-N2 --ntasks-per-node=1' --ntasks-per-node=1; do
    echo "$flags:"
    srun $flags sh -c 'echo $SLURM_PROCID $SLURM_NODEID $SLURM_NNODES $SLURM_TASKS_PER_NODE \
        $SLURM_CPUS_ON_NODE $SLURM_JOB_NUM_NODES $SLURM_JOB_NAME' 2>&1 | sort
done
E
w job.sh
## a step has the script's variables and directory
script <<'E'
#SBATCH -N 2 -o out
mkdir inner; cd inner; export LATE='set in the script'; umask 027
srun sh -c 'echo "$LATE" $(pwd) $(umask)'
srun --export=ALL,MORE=1 sh -c 'echo $MORE'; srun --export=NONE /bin/sh -c 'echo ${LATE-none}'
E
w job.sh
## exit codes of tasks
script <<'E'
#SBATCH -p small -n 3 -o out
srun sh -c 'exit 3'; echo $?
srun sh -c 'exit $((SLURM_PROCID == 1))'; echo $?
srun -n1 sh -c 'kill -9 $$' 2>&1 | grep 'task 0'; echo ${PIPESTATUS[0]}
srun -n1 nothing 2>&1 | sort; echo ${PIPESTATUS[0]}
E
w job.sh
## --kill-on-bad-exit
w -N 2 -o out --wrap 'srun -K sh -c "[ \$SLURM_PROCID = 1 ] && exit 3; exec sleep 1000" 2> /dev/null; echo $?'
## labels, and input for every task
w -N 2 -o out --wrap 'printf "a\nb" | srun -l cat | sort; echo x | srun -l -i 1 cat'
## input goes on after a node has ended
w -N 2 -o out --wrap '(echo a; sleep 1; echo b; sleep 0.2; echo c) | srun -l -i 1 cat'
## a file for each task
w -N 2 -o /dev/null --wrap 'srun -o "t-%j-%s-%2t-%n" -e errors sh -c "echo \$SLURM_PROCID; echo e >&2"'
## much output and input
w -N 2 -o out --wrap 'seq 200000 | srun sh -c "cat; seq 5" | sort -n | md5sum'
## steps take turns at the cores
script <<'E'
#SBATCH -p small -n 2 -o out
for n in 1 2 3 4 5; do
    srun -Q -n1 --exclusive sh -c "mkdir busy-$n; echo busy-* | wc -w >> seen; sleep 1; rmdir busy-$n" &
done
wait; wc -l < seen; sort -n seen | tail -1; rm seen
E
w job.sh
## steps share out the GPUs
script <<'E'
#SBATCH -N 1 -n 2 --gres gpu:2 -o out
for n in 1 2; do
    srun -Q -n1 --exact --gres gpu:1 sh -c 'touch gpu-$CUDA_VISIBLE_DEVICES; until [ -e gpu-0 -a -e gpu-1 ]; do sleep 0.1; done' &
done
wait; srun --gpus-per-task 1 sh -c 'echo $SLURM_PROCID $CUDA_VISIBLE_DEVICES' | sort
E
w job.sh
## srun by itself
echo in | t srun -Q -p small -J alone sh -c 'cat; echo err >&2; echo $SLURM_JOB_NAME $SLURM_JOB_ID | tee id' 2> errors
j=$(cut -d' ' -f2 id); ended $j; sacct -nP -j $j -o jobid,jobname,state
## srun by itself, on two nodes
srun -Q -N 2 -n 4 sh -c 'echo $SLURM_PROCID $SLURM_NNODES' | sort
## srun by itself fails
t srun -Q -p small sh -c 'echo $SLURM_JOB_ID > id; exit 4'; ended $(cat id); sacct -nPX -j $(cat id) -o state,exitcode
t srun; t srun -p nope true
## srun with a terminal
python3 -c 'import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) >> 8)' \
    srun -Q -p small --pty sh -c 'test -t 0 -a -t 1 && echo on a terminal' < /dev/null | tr -d '\r'
## srun into a job
j=$(q -p small -o /dev/null --wrap "$gate"); running $j
t srun --jobid $j --overlap sh -c 'echo $SLURM_JOB_ID; touch go'; outcome $j
## salloc
export A=1; salloc -Q -p small -n 2 sh -c 'echo $SLURM_NTASKS $SLURM_JOB_NAME $SLURM_JOB_NODELIST
    A=2 srun sh -c "echo \$A"; echo $SLURM_JOB_ID > id; exit 3' 2> /dev/null; echo $?
ended $(cat id); sacct -nPX -j $(cat id) -o jobname,state,exitcode
## tasks share the file of their node, and a step appends if its job does
w -p small -n 3 -o /dev/null --wrap 'srun -o node-%n sh -c "sleep 0.\$SLURM_PROCID; echo \$SLURM_PROCID"; sort -o node-0 node-0'
echo old > kept; w -o /dev/null --open-mode=append --wrap 'srun -o kept echo new'
## steps are listed, and one can be cancelled
script <<'E'
#SBATCH -N 2 --ntasks-per-node 2 -o /dev/null
srun true; srun -n1 -N1 -J two sh -c 'exit 3'; srun -n2 sleep 1000; srun -n1 -N1 sh -c 'kill -9 $$'; true
E
j=$(q job.sh); await "squeue -h -s -j $j | grep -q sleep"
squeue -s -j $j -o '%.15i %.8j %.9P %.8u %A %l %N'; sstat -a -P -j $j -o jobid
await "scancel $j.2; ! squeue -h -s -j $j | grep -q sleep" 2> /dev/null; ended $j
await "sacct -n -j $j.3 | grep -q ."
sacct -P -j $j -o jobid,jobname,state,exitcode,ntasks,alloccpus,nnodes,derivedexitcode | sed 's/ by 0//'
## --json
j=$(q -p small -n 2 -t 5 -J told -o /dev/null --wrap "srun -J inner true; $gate; exit 4"); running $j
fields() { python3 -c "import json, sys; [x] = [x for x in json.load(sys.stdin)['$1'] if $2]; print($3)"; }
squeue --json | fields jobs "x['job_id'] == $j" "[x[k] for k in 'name job_state cpus tasks nodes partition time_limit array_job_id array_task_id state_reason user_name user_id batch_flag'.split()]"
sinfo --json | fields nodes "x['name'] == '127.0.0.3'" "[x[k] for k in 'cpus real_memory partitions gres state_flags'.split()]"
touch go; ended $j
sacct -j $j --json | fields jobs "x['job_id'] == $j" "x['name'], x['state']['current'], x['time']['limit'], [(s['step']['id'], s['step']['name'], s['state'], s['tasks']) for s in x['steps']]"
## --multi-prog
printf '# ranks\n3 echo last %%t\n0-1  echo "first two" %%t %%o '"'a  %%t'"'\n\n* echo rest %%o\n' > programs
w -p small -n 4 -o out --wrap 'srun -l --multi-prog programs more | sort; srun -n 2 --multi-prog programs 2> /dev/null; echo $?'

## --whole gives a step all of its node's cores
w -N1 -n4 -o out --wrap 'for flag in --exact --whole; do srun -n1 $flag printenv SLURM_CPUS_ON_NODE; done'
