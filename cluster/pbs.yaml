# halsim run STUDY --out DIR --cluster pbs.yaml
# Apart from kind and max_jobs, the keys are the options of dask-jobqueue's PBSCluster.
kind: pbs
max_jobs: 20              # queued and running together

cores: 8                  # a job runs one replicate on each
memory: 16GB              # for the whole job
walltime: "01:00:00"      # jobs are replaced before it ends, and short ones start sooner
# queue: workq
# account: my-project
# resource_spec: nodes=1:ppn=8,mem=16gb   # for Torque; the default is PBS Pro's select=...

# interface: ib0          # the network between the driver and the nodes, if not the default one
# job_script_prologue:    # shell lines that run before the worker starts
#   - module load python/3.11
