# halsim run STUDY --out DIR --cluster sge.yaml
# Apart from kind and max_jobs, the keys are the options of dask-jobqueue's SGECluster.
kind: sge
max_jobs: 20              # queued and running together

cores: 8                  # a job runs one replicate on each
memory: 16GB              # for the whole job
walltime: "01:00:00"      # jobs are replaced before it ends, and short ones start sooner
# SGE is asked for cores and memory under names that each site chooses: see `qconf -spl` and
# `qconf -sc`. Keep these two lines in step with the values above.
job_extra_directives: [-pe smp 8]
resource_spec: h_vmem=2G  # for each core
# queue: all.q
# project: my-project

# interface: ib0          # the network between the driver and the nodes, if not the default one
# job_script_prologue:    # shell lines that run before the worker starts
#   - module load python/3.11
