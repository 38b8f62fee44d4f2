# halsim run STUDY --out DIR --cluster slurm.yaml
# Apart from kind and max_jobs, the keys are the options of dask-jobqueue's SLURMCluster.
kind: slurm
max_jobs: 20              # queued and running together

cores: 8                  # a job runs one replicate on each
memory: 16GB              # for the whole job
walltime: "01:00:00"      # jobs are replaced before it ends, and short ones start sooner
# queue: normal           # the partition
# account: my-project
# job_extra_directives: [--qos=normal]

# interface: ib0          # the network between the driver and the nodes, if not the default one
# job_script_prologue:    # shell lines that run before the worker starts
#   - module load python/3.11
