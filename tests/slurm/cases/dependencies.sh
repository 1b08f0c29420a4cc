## afterok
a=$(q -o /dev/null --wrap "$gate; echo a > order"); b=$(q -d afterok:$a -o /dev/null --wrap 'echo b >> order')
shows $b 'PENDING Dependency'; squeue -h -j $b -o %E; touch go; outcome $b
## afterok, after a failure
a=$(q -o /dev/null --wrap "$gate; false"); b=$(q -d afterok:$a -o out --wrap 'echo ran'); touch go
shows $b 'PENDING DependencyNeverSatisfied'; squeue -h -j $b -o '%E %R'
scontrol update jobid=$b dependency=; outcome $b
## --kill-on-invalid-dep
a=$(q -o /dev/null --wrap "$gate; false"); b=$(q -d afterok:$a --kill-on-invalid-dep=yes --wrap true)
touch go; outcome $b
## afternotok and afterany
a=$(q -o /dev/null --wrap "$gate; false"); b=$(q -d afternotok:$a -o b --wrap 'echo ran')
c=$(q -d afterany:$a:$b -o c --wrap 'cat b'); touch go; outcome $c
## after
a=$(q -H -o /dev/null --wrap "$gate"); b=$(q -d after:$a -o /dev/null --wrap 'touch go')
shows $b 'PENDING Dependency'; scontrol release $a; outcome $a
## either of two
a=$(q -H --wrap true); b=$(q -o /dev/null --wrap "$gate")
c=$(q -d "afterok:$a?afterok:$b" -o out --wrap 'echo ran'); touch go; outcome $c; scancel $a
## a whole array
a=$(q -a 1-3 -o /dev/null --wrap "$gate; touch done-\$SLURM_ARRAY_TASK_ID")
b=$(q -d afterok:$a -o out --wrap 'ls done-*'); touch go; outcome $b
## one task of an array
a=$(q -a 2,4 -o /dev/null --wrap "[ \$SLURM_ARRAY_TASK_ID = 4 ] || $gate")
outcome $(q -d afterok:${a}_4 -o /dev/null --wrap 'touch go'); outcome $a
## a task that is waited for is shown by its index
a=$(q -H -a 2,4 --wrap true); b=$(q -d afterok:${a}_4 --wrap true)
shows $b 'PENDING Dependency'; squeue -h -j $b -o %E; scancel $b $a
## aftercorr
a=$(q -a 1-3 -o /dev/null --wrap "case \$SLURM_ARRAY_TASK_ID in 1) $gate;; 2) false;; esac")
b=$(q -a 1-3 -d aftercorr:$a -o 'b-%a' --wrap 'echo ran; touch go')
ended $a; await '[[ -e b-1 ]]'; await "[[ \$(squeue -h -j $b -o '%i %r') == '${b}_2 DependencyNeverSatisfied' ]]"
scancel $b
## aftercorr, of a part
a=$(q -a 1-4 -o /dev/null --wrap "[ \$SLURM_ARRAY_TASK_ID -gt 2 ] || $gate")
outcome $(q -a 3-4 -d aftercorr:$a -o /dev/null --wrap true); touch go; outcome $a
## singleton
for n in 1 2 3; do
    j=$(q -J only_one -d singleton -o /dev/null --wrap "echo start $n >> order; $gate; echo end $n >> order")
done
shows $j 'PENDING Dependency'; squeue -h -j $j -o %E; touch go; outcome $j
