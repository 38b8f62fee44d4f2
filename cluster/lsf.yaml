# halsim run STUDY --out DIR --cluster lsf.yaml
# Apart from kind and max_jobs, the keys are the options of dask-jobqueue's LSFCluster.
kind: lsf
max_jobs: 20              # queued and running together

cores: 8                  # a job runs one replicate on each
memory: 16GB              # for the whole job
walltime: "01:00"         # hours and minutes; jobs are replaced before it ends
# queue: normal
# project: my-project
# lsf_units: mb           # the site's LSF_UNIT_FOR_LIMITS, if lsf.conf cannot be read
# job_extra_directives: ['-R "rusage[mem=2000]"']

# interface: ib0          # the network between the driver and the nodes, if not the default one
# job_script_prologue:    # shell lines that run before the worker starts
#   - module load python/3.11
