#!/bin/bash
# Runs halsim's driver as a job that queues itself again at its walltime, until the study is done.
#     bsub < lsf-driver.sh
#BSUB -J halsim-driver
#BSUB -n 2
#BSUB -R "span[hosts=1]"
#BSUB -W 12:00
#BSUB -wa USR1
#BSUB -wt 5
#BSUB -Q 99
#BSUB -o halsim-driver-%J.log

# Edit these lines: make halsim available, and say what to run.
# source .venv/bin/activate
arguments=(study.py --out results/study --cluster lsf.yaml)

# SIGUSR1 means that the walltime is near, and SIGTERM that the job was cancelled. On either, halsim
# stores what is finished and cancels its workers.
late= driver=
trap 'late=yes; kill -TERM $driver 2>/dev/null' USR1
trap 'late=; kill -TERM $driver 2>/dev/null' TERM
(trap '' USR1; exec halsim run "${arguments[@]}") &
driver=$!
while kill -0 $driver 2>/dev/null; do wait $driver; done
wait $driver
status=$?

if [[ $late && $status == 143 ]]; then
    echo "The walltime is near, so the driver goes back into the queue."
    exit 99  # The option -Q above makes LSF requeue the job on this status.
fi
exit $status
