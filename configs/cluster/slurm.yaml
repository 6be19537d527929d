kind: slurm
tasks: 4 # shards, as one job array
partition: null
account: null
time: 60 # minutes, or "1-12:00:00", for each task; one that runs out requeues itself
cpus: 4
gpus: 0
memory: null # for each task, such as 8G
throttle: null # the most tasks that run at once
requeues: 20 # the most time-outs for one task
setup: [] # shell lines to run first, such as "module load python"
sbatch: {} # any other options, such as {qos: high}
wait: false
