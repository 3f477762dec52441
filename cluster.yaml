# A Ray cluster on AWS. docs/cluster.md says what to change before `ray up cluster.yaml`.
cluster_name: scenelab
auth_mode: token
max_workers: 12
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  # Drivers and Ray Train's controller live here, so it is no spot node. It takes no other tasks.
  head:
    resources: {CPU: 0}
    node_config: &machine
      InstanceType: m6i.2xlarge
      ImageId: ami-CHANGE-ME  # Ubuntu 22.04 or later, with NVIDIA's driver 580 or later. Ray's default is too old
      # No key is stored. This role has iam-head.json and iam-nodes.json, and `scenelab` only the second.
      IamInstanceProfile: {Name: scenelab-head}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *machine
      IamInstanceProfile: {Name: scenelab}
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
  # These read and augment.
  data:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      <<: *machine
      IamInstanceProfile: {Name: scenelab}
      InstanceType: c6i.4xlarge
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/scenelab: .
rsync_filter: [.gitignore]
rsync_exclude: [.git]

# In place of Ray's defaults, which install a nightly build and open the dashboard to the network.
setup_commands:
  # Triton compiles a launcher in C at run time. A new machine's own updates may still hold apt's lock.
  - for try in $(seq 30); do sudo apt-get update && break; sleep 10; done
  - >-
    sudo DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    apt-get install -y -o DPkg::Lock::Timeout=600 python3-venv gcc libc6-dev
  - test -x ~/uv/bin/uv || (python3 -m venv ~/uv && ~/uv/bin/pip install uv==0.13.15)
  # Ray refuses a node whose Python differs from the head's, even in its patch version.
  - test -x ~/venv/bin/python || ~/uv/bin/uv venv --seed --python 3.11.7 ~/venv
  # The wheel that `scenelab deployment` wrote, or else a checkout.
  - >-
    ~/venv/bin/pip install --constraint ~/scenelab/constraints.txt
    "$(ls ~/scenelab/scenelab-*.whl 2>/dev/null || echo ~/scenelab)[geo,onnx,serve,tracking]"
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
