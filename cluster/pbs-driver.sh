#!/bin/bash
# Runs halsim's driver as a job that queues itself again at its walltime, until the study is done.
#     qsub pbs-driver.sh
# Each round is a new submission of this script, so give every option here and none to qsub.
#PBS -N halsim-driver
#PBS -l select=1:ncpus=2:mem=8gb
#PBS -l walltime=12:00:00
#PBS -j oe

# PBS gives no warning of the walltime. Keep this some minutes short of it.
stop_after_seconds=$((12 * 3600 - 300))

cd "$PBS_O_WORKDIR" || exit 1

# Edit these lines: make halsim available, and say what to run.
# source .venv/bin/activate
arguments=(study.py --out results/study --cluster pbs.yaml)

# SIGUSR1 means that the walltime is near, and SIGTERM that the job was cancelled. On either, halsim
# stores what is finished and cancels its workers.
late= driver=
trap 'late=yes; kill -TERM $driver 2>/dev/null' USR1
trap 'late=; kill -TERM $driver 2>/dev/null' TERM
(trap '' USR1; exec halsim run "${arguments[@]}") &
driver=$!
(while ((SECONDS < stop_after_seconds)); do sleep 1; done; kill -USR1 $$) &
timer=$!
while kill -0 $driver 2>/dev/null; do wait $driver; done
wait $driver
status=$?
kill $timer 2>/dev/null

if [[ $late && $status == 143 ]]; then
    echo "The walltime is near, so the driver goes back into the queue."
    exec qsub "$0"
fi
exit $status
