## a wrapped command
t sbatch --wait --wrap 'echo out; echo err >&2'
## a script with arguments
script <<'E'
printf '<%s>' "$@"; echo " $SLURM_JOB_NAME"
E
w job.sh 'a b' '' '$HOME' -t 5
## a script on standard input
printf '#!/bin/sh\n#SBATCH -o out\necho piped\n' | t sbatch -W
## a script in another language
printf '#!/usr/bin/perl -w\n#SBATCH -o out\nprint 6 * 7, "\\n";\n' > job.pl; w job.pl
## the script is captured at submission
script <<< 'echo first'; j=$(q -H -o out job.sh); script <<< 'echo second'
scontrol release $j; outcome $j; scontrol write batch_script $j -
## flags override variables, and those directives
script <<'E'
#SBATCH -J directive -t 3
#SBATCH --comment=kept
E
show() { squeue -h -j $1 -o '%j %l %k'; scancel $1; }
show $(q -H job.sh); show $(SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=4 q -H job.sh)
show $(SBATCH_JOB_NAME=variable q -H -J flag job.sh)
## directives with quotes, comments and repeats
script <<'E'

# A remark.
#SBATCH --job-name="two words"   # another
#SBATCH --comment 'a # b' -t 1
#SBATCH-t 2
##SBATCH -t 3
#SBATCH --part=small --cpus-per-t 2
true
#SBATCH -t 4
E
j=$(q -H job.sh); squeue -h -j $j -o '%j|%k|%l|%P|%C'; scancel $j
## the forms of a time limit
for limit in 90 1:30 1:30:00 2-3 2-3:04 2-3:04:05 0 UNLIMITED 100:00:00; do
    j=$(q -H -t $limit --wrap true); squeue -h -j $j -o "$limit %l %L"; scancel $j
done
## the units of memory
for size in --mem=100 --mem=2G --mem=2gb --mem=1536M --mem=2048K --mem-per-cpu=300m; do
    j=$(q -H -c 2 $size --wrap true); squeue -h -j $j -o "$size %m"; scancel $j
done
## the variables of a plain job
w -o out --wrap 'env | grep -E "^(SLURM|ENVIRONMENT)" | sort |
    grep -vE "_(CONF|PRIO_PROCESS|TASK_PID|TOPOLOGY_ADDR.*|WORKING_CLUSTER)="'
## the variables of a job with tasks, cores and memory
w -o out -J named -p small -n 2 -c 2 --mem 100M -t 5 --wrap 'env | grep ^SLURM | sort |
    grep -vE "_(CONF|PRIO_PROCESS|TASK_PID|TOPOLOGY_ADDR.*|WORKING_CLUSTER)="'
## the variables of a job on two nodes
w -o out -N 2 --ntasks-per-node 2 --mem-per-cpu 50 --wrap 'env | sort |
    grep -E "^SLURM_(N(TASKS|PROCS|NODES)|TASKS|MEM|CPUS|JOB_(CPUS|NUM))"
    scontrol show hostnames | wc -l'
## an array with ranges and a step
w -a 1-7:3,10,12-13 --wrap 'env | grep ^SLURM_ARRAY | sort'
## an array's step, and its tasks' own ids
w -a 0-6:3 -o 'id-%j' --wrap 'echo $SLURM_ARRAY_TASK_STEP $SLURM_ARRAY_TASK_COUNT; test -e id-$SLURM_JOB_ID'
ls id-* | wc -l; cat id-*; rm id-*
## an array that is out of order, and overlaps
w -a 5,1-3,2-4 -o 'task-%a' --wrap 'echo $SLURM_ARRAY_TASK_MIN $SLURM_ARRAY_TASK_MAX'
## an array runs only so many at once
j=$(q -a 1-6%2 -o /dev/null --wrap "$gate"); shows $j 'PENDING JobArrayTaskLimit RUNNING None'
await "[[ \$(squeue -h -t R -j $j | wc -l) == 2 ]]"; squeue -h -j $j -o '%i %t %r %K' | sort
scontrol update jobid=$j ArrayTaskThrottle=3
await "[[ \$(squeue -h -t R -j $j | wc -l) == 3 ]]"; squeue -h -t PD -j $j -o %i; touch go; outcome $j
## an array's tasks append to one file
w -a 1-3%1 -o all --open-mode append --wrap 'echo $SLURM_ARRAY_TASK_ID'
## patterns in the names of files
w -J 'my job' -a 7 -o '%x_%A_%3a_%u_%%_%t.out' -e '%x.%a.err' --wrap 'echo out; echo err >&2'
w -o 'plain-%j-%J-%a-%8j-%q' --wrap true; w -o 'a\%j' --wrap true; w -o '$HOME~' --wrap true
## a file is emptied, or appended to
echo old | tee a > b; w -o a --wrap 'echo new'; w -o b --open-mode=append --wrap 'echo new'
## input from a file
seq 3 > in; w -i in -o out --wrap 'wc -l'; w -o none --wrap 'wc -c'
## another directory
mkdir 'a $dir'; w -D 'a $dir' -o out --wrap 'pwd; echo $SLURM_SUBMIT_DIR'
## the umask
umask 077; w -o out --wrap 'umask; touch made'; stat -c '%n %a' out made
## the environment, with functions
greet() { echo "hello $1"; }; export -f greet; export A='two
lines' B='$PATH ~/x'
script <<< 'greet you; echo "$A|$B"'; w -o out job.sh
## --export
export A=1 B=2; show='echo "${A-no} ${B-no} ${C-no} ${SLURM_EXPORT_ENV-no}"'
w -o none_ --export=NONE --wrap "$show"; w -o some --export=A,C=3 --wrap "$show"
w -o all --export=ALL,C='x y' --wrap "$show"
## --wait gives the exit code
t w -o /dev/null --wrap 'exit 3'; t w -o /dev/null -a 1-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 3))'
t w -o /dev/null --wrap 'kill -9 $$'
## --parsable
q -o /dev/null --wrap true; q -M fairq -o /dev/null --wrap true
## a failure
j=$(q --wrap 'exit 7'); outcome $j; squeue -h -t all -j $j -o '%t %r %R'
## a script that is killed
outcome $(q -o /dev/null --wrap 'kill -9 $$')
## output that cannot be opened
touch file; j=$(q -o file/out --wrap 'touch ran'); ended $j; sacct -nPX -j $j -o state,exitcode
## a time limit
j=$(q -t 1 -o out --wrap 'exec sleep 1000'); outcome $j; squeue -h -t all -j $j -o '%t %r'
## a warning to the script, and one to the steps
script <<'E'
trap 'echo the script is warned; touch warned-$1' USR2
srun bash -c 'trap "echo the step is warned; touch warned-$0" USR2
    until [ -e warned-$0 ]; do sleep 1; done' $1 2> /dev/null &
until [ -e warned-$1 ]; do sleep 1; done; wait
E
a=$(q -t 2 --signal=B:USR2@70 -o a job.sh a); b=$(q -t 2 --signal=USR2@70 -o b job.sh b); outcome $a; outcome $b
## a job requeues itself
script <<'E'
#SBATCH --requeue --open-mode=append -o out -e /dev/null
echo "restarts: ${SLURM_RESTART_COUNT-none}"
[ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 100; }
E
j=$(q job.sh); shows $j 'COMPLETED None'; squeue -h -t all -j $j -O restartcnt
## --no-requeue
j=$(q --no-requeue -o /dev/null --wrap "$gate"); running $j; t scontrol requeue $j; touch go; ended $j
## --begin
j=$(q --begin=now+1hour -o out --wrap 'echo ran'); shows $j 'PENDING BeginTime'
k=$(q --begin=2035-01-02T03:04 --wrap true); squeue -h -j $k -o %S | cut -c1-16; scancel $k
scontrol update jobid=$j StartTime=now; outcome $j
## --nice and --comment
j=$(q -H --nice=50 --comment 'a remark' --wrap true); squeue -h -j $j -o '%y %k'; scancel $j
## GPUs
show='echo $CUDA_VISIBLE_DEVICES | tr 01 xx; echo $SLURM_GPUS_ON_NODE ${SLURM_GPUS-no} $SLURM_NNODES'
w -o gres --gres=gpu:2 --wrap "$show"; w -o gpus --gpus 1 --wrap "$show"
w -o three -G 4 --wrap "$show"; w -o task -n 2 -N 1 --gpus-per-task 1 --wrap "$show"
## a constraint, and lists of nodes
show='echo $SLURMD_NODENAME | tr . _'
w -o fast -C fast --wrap "$show"; w -o named -w 127.0.0.2 --wrap "$show"; w -o other -x 127.0.0.1 --wrap "$show"
## a licence
j=$(q -L matlab:2 -o /dev/null --wrap "$gate"); running $j; k=$(q -L matlab -o /dev/null --wrap true)
squeue -h -j $k -o '%t %W'; touch go; outcome $k
## a job submits another
script <<'E'
#SBATCH -a 4 -n 2 -o outer
sbatch --wait --quiet -o inner -J inner --wrap 'echo $SLURM_JOB_NAME'
E
t w job.sh
## what is no script
echo 'echo hi' > plain; : > empty
for file in plain empty missing; do t sbatch $file; done; t sbatch --wrap true plain
## bad directives
script <<< '#SBATCH oops'; t sbatch job.sh; script <<< '#SBATCH --bogus'; t sbatch job.sh
script <<< '#SBATCH -J "open'; t sbatch job.sh
## bad values
for flag in --mem=1.5G -tx -n0 -cx --signal=FOO --open-mode=x -Z --bogus=1 -pnope -ax -a5-1 \
    -dfoo:1 -dafterok: --gres=foo:1 '--mem=1G --mem-per-cpu=1G'; do t sbatch $flag --wrap true; done
for flag in -Cnope -wnope -Lnope; do sbatch $flag --wrap true 2>&1 | tail -1; done
## more nodes than tasks
scancel $(q -H -N 2 -n 1 --wrap true)
## --tasks is short for --tasks-per-node, and all memory sets no variable
w --nodes=2 --tasks=3 -o out --wrap 'echo $SLURM_NTASKS $SLURM_TASKS_PER_NODE'
w -p small --mem=0 -o out2 --wrap 'echo ${SLURM_MEM_PER_NODE-unset}'
## ulimits go along
ulimit -S -s 4321; ulimit -S -n 777
w -N 2 -o out --wrap 'ulimit -s; ulimit -n; ulimit -S -s 5432; srun sh -c "ulimit -s"'
w -p small --propagate=STACK -o out2 --wrap 'ulimit -s; [ $(ulimit -n) != 777 ] && echo own'
srun -Q -p small sh -c 'ulimit -s'
## scancel says what it ends, and a cluster's name is a heading
j=$(q -H --wrap true); squeue -M fairq -h -j $j -o %T; sinfo -M fairq -h -p small -o %R
scancel -v $j 2>&1 | grep -v select/
## lists of nodes that are malformed
squeue -w 'node[1-3' > /dev/null 2>&1; echo $?; sacct -N 'node[3-1]' 2>&1 | grep -c '^sacct: error'

## tasks of arrays have small ids of their own, by which they can be named
both="$(q -a 1-3 -o 'id-%j' --wrap "echo \$SLURM_JOB_ID; $gate") $(q -a 1-3 -o 'id-%j' --wrap 'echo $SLURM_JOB_ID')"
await '[[ $(cat id-* 2> /dev/null | wc -l) == 6 ]]'
for file in id-*; do [[ id-$(< "$file") == "$file" ]] && (( $(< "$file") < 2 ** 31 )) && echo named; done
cat id-* | grep -o '....$' | sort -u | wc -l
first=${both% *}; task=$(squeue -h -j "${first}_2" -o %A)
squeue -h -j "$task" -o '%K %T'; scontrol show job "$task" | grep -o 'ArrayTaskId=[0-9]*'
touch go; ended "$first"; ended "${both#* }"; rm id-*

## srun runs in a job of very little memory
w --mem=10M -o out --wrap 'srun echo ran; squeue -h -j $SLURM_JOB_ID -o %m'

## an error of MPI is not taken for a success
t w -o out --wrap 'srun --mpi=pmi2 false && echo finished'; grep -c finished out; rm out
