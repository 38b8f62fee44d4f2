#!/bin/bash
# Runs halsim's driver as a job that queues itself again at its walltime, until the study is done.
#     sbatch slurm-driver.sh [STUDY --out DIR --cluster slurm.yaml]
#SBATCH --job-name=halsim-driver
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --output=halsim-driver-%j.log
#SBATCH --open-mode=append

# Edit these lines: make halsim available, and say what to run.
# source .venv/bin/activate
arguments=(study.py --out results/study --cluster slurm.yaml)
if (($#)); then arguments=("$@"); fi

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
    echo "The walltime is near, so job $SLURM_JOB_ID goes back into the queue."
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
