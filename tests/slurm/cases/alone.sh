## sinfo's tables
sinfo; sinfo -l | tail -n +2; sinfo -s; sinfo -N; sinfo -Nl | tail -n +2; sinfo -R
## sinfo's formats and filters
sinfo -o '%P|%D|%c|%m|%G|%f|%C|%F|%l|%a'; sinfo -h -p small -O partition,cpus:5,nodelist; sinfo -h -t idle -o %R
sinfo -h -n 127.0.0.2 -N -o '%N %T'; sinfo -o %P
## scontrol show partition
scontrol show partition small
## an exclusive job
j=$(q --exclusive -w 127.0.0.1 -o out --wrap "echo \$SLURM_CPUS_ON_NODE \$SLURM_TASKS_PER_NODE \$CUDA_VISIBLE_DEVICES; $gate")
running $j; k=$(q -w 127.0.0.1 -o /dev/null --wrap true); shows $k 'PENDING Resources'
sinfo -p "$(squeue -h -j $j -o %P)" | sort; touch go; outcome $k
## more tasks than a node has cores
w -n 12 -o out --wrap 'echo $SLURM_NNODES; srun echo task | wc -l'
## a job on two nodes, in squeue
j=$(q -N 2 -o /dev/null --wrap "$gate"); running $j; squeue -h -j $j -o '%D %C %N %R %B'; touch go; ended $j
## a step of an exclusive job has only the GPUs that were asked for
for flags in '' --gres=gpu:1; do
    w --exclusive $flags -w 127.0.0.1 -o "out$flags" --wrap 'srun sh -c "echo [\$CUDA_VISIBLE_DEVICES]"'
done
