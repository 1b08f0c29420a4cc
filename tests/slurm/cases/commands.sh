## squeue's tables
j=$(q -H -J 'a long name' -t 90 -p small --wrap true); squeue -j $j; squeue -l -j $j | tail -n +2
squeue --start -j $j; scancel $j
## squeue's formats
script <<< true; j=$(q -H -J name -c 2 --mem 1G --gres gpu:1 -C fast job.sh)
squeue -j $j -o 'x%.6j|%6j|%2j|%.2j|%a %b %c %C %D %f %g %m %o %q %u %U %Z %A %F %K %N %B %L %M %T'
squeue -j $j -O jobid,name:8,state:.10,reason:.15x,numcpus:,username,stdout:200; scancel $j
## squeue's filters
a=$(q -H -J first_of_two -p small --wrap true); b=$(q -H -J second_of_two --wrap true)
for flags in '-n first_of_two' '-p small' '-t PD' '-t R' '-u root' --me '-A root' '-S -j' '-t pending,running'; do
    echo "$flags:" $(squeue -h -j $a,$b -o %j $flags | if [[ $flags == -S* ]]; then cat; else sort; fi)
done
scancel $a $b
## squeue's arrays
j=$(q -H -a 1-5,8,10-14:2%2 --wrap true); squeue -h -j $j; squeue -hr -j $j -o %i | xargs
scancel ${j}_2 "${j}_[4-5]"; squeue -h -j $j -o '%i %K %F'; squeue -h -j ${j}_8 -o %i; scancel $j
## squeue's refusals
t squeue -j 49999; t squeue -j x; squeue -t foo 2>&1 | head -1
## what Nextflow calls
script <<'E'
#SBATCH -J nf-task -o .command.log --no-requeue --signal B:USR2@30 -c 1 -t 00:10:00 --mem 100M -p small
echo done
E
j=$(sbatch job.sh | tee submitted | cut -d' ' -f4); ended $j
squeue --noheader -o '%i %t' -t all -p small -u root | grep "^$j "
## sacct's tables
j=$(q -p small -J 'a rather long name' -c 2 -t 5 --mem 100M -o /dev/null --wrap true); ended $j
sacct -j $j; sacct -b -j $j; sacct -p -j $j -X; sacct -nP --delimiter=, -j $j -o jobname,state
sacct -j $j -X -o jobid%-8,jobname%30,user,timelimit,reqmem,ncpus,nnodes,nodelist,start
## sacct's filters
a=$(q -J by_name -o /dev/null --wrap true); b=$(q -J by_name -o /dev/null --wrap false); ended $a; ended $b
sacct -nPX --name by_name -o state; sacct -nPX --name by_name -s F -S now-1hour -E now -o state
sacct -nPX -j $a -j $b -o jobid -o state; sacct -nP -j $a.batch -o jobid; sacct -j 49999; t sacct -o foo; t sacct -nPX --name by_name -E 2020-01-01 -S 2019-01-01
## sacct's arrays
j=$(q -a 1-3 -o /dev/null --wrap 'exit $((SLURM_ARRAY_TASK_ID == 2))'); outcome $j; sacct -nPX -j ${j}_2 -o jobid
## scancel of a job that runs
script <<'E'
trap 'echo cleaned up; exit 0' TERM
touch ready; sleep 1000 & wait
E
j=$(q -p small -o out job.sh); await '[[ -e ready ]]'; t scancel $j; ended $j; sacct -nPX -j $j -o state,exitcode
## scancel of a job that waits
j=$(q -H --wrap true); scancel $j; outcome $j; sacct -nP -j $j -o nodelist; t scancel $j
## scancel by name and state
a=$(q -H -J to_cancel --wrap true); b=$(q -J to_cancel -o /dev/null --wrap "$gate"); running $b
scancel -n to_cancel -t PENDING; squeue -h -n to_cancel -o %t; scancel --name to_cancel -u root; outcome $b
## scancel's signals
script <<'E'
trap 'echo script >> got' USR1
srun bash -c 'trap "echo step >> got" USR2; touch ready; until [ -e go ]; do sleep 0.2 & wait; done' 2> /dev/null &
until [ -e go ]; do sleep 0.2; done; wait
E
j=$(q -o /dev/null job.sh); await '[[ -e ready ]]'
scancel -b -s USR1 $j; await 'grep -qs script got'; scancel --signal=SIGUSR2 $j; await 'grep -q step got'
touch go; outcome $j
## scancel with KILL, and with TERM to all
job='srun sh -c "touch ready-$1; exec sleep 1000"; echo went on; sleep 1000'; script <<< "$job"
a=$(q -o /dev/null job.sh a); b=$(q -o /dev/null job.sh b); await '[[ -e ready-a && -e ready-b ]]'
scancel -s KILL $a; scancel -f -s TERM $b; for j in $a $b; do ended $j; sacct -nPX -j $j -o state,exitcode; done
## scancel's refusals
t scancel; t scancel x; t scancel 49999; t scancel -s FOO 49999; t scancel -s USR1 49999
## scontrol show job
script <<< true; j=$(q -H -J shown -t 90 --mem 2G --comment hi -e 'err-%j' job.sh a b)
scontrol show job $j; scontrol -o show job=$j | wc -l; scancel $j; t scontrol show job 49999
## scontrol show job, after its end
j=$(q -p small -o /dev/null --wrap 'exit 2'); ended $j
scontrol show job $j | grep -E 'JobState|ExitCode|NodeList|NumNodes'
## scontrol hold and release
j=$(q -d singleton -J holds --begin now+1hour -o out --wrap 'echo ran'); scontrol uhold $j; shows $j 'PENDING JobHeldUser'
scontrol update jobid=$j starttime=now; squeue -h -j $j -o %r; scontrol release $j; outcome $j
scontrol hold $j 2>&1 | head -1; scontrol release 49999 2>&1 | head -1
## scontrol update
j=$(q -H -t 5 --mem 100 -o out --wrap 'echo $SLURM_JOB_PARTITION $SLURM_MEM_PER_NODE')
scontrol update JobId=$j JobName=renamed TimeLimit=1:00:00 Partition=small MinMemoryNode=200 Nice=7 Comment=new
squeue -h -j $j -o '%j %l %P %m %y %k'; t scontrol update job=$j foo=1; scontrol release $j; outcome $j
## scontrol requeue
j=$(q -H -o /dev/null --wrap 'echo ran >> runs'); t scontrol requeue $j; scontrol release $j; ended $j
t scontrol requeuehold $j; await "[[ \$(squeue -h -j $j -o %t) == PD ]]"; scontrol release $j
await '[[ $(wc -l < runs) == 2 ]]'; ended $j
## scontrol's lists of hosts
scontrol show hostnames 'a[01-03,7],b[1-2]c[1-2],login' | xargs; scontrol show hostlist a1,a2,a03,b,n09,n10
scontrol show hostlistsorted n3,n1,n2; t scontrol foo; t scontrol show foo; t scontrol show node x
## accounts
sacctmgr -n -s list user root format=account%20 | grep root; sshare -U --format Account%20 --noheader | grep root
sshare -P | head -1
## a dependency that is added, and can never be met
bad=$(q -o /dev/null --wrap false); ended "$bad"
job=$(q -H -o /dev/null --wrap true)
t scontrol update job="$job" dependency=afterok:"$bad"; scontrol release "$job"
shows "$job" 'PENDING DependencyNeverSatisfied'; scancel "$job"
