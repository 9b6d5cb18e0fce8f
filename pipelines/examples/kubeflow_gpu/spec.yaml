# A run on Kubeflow with GPUs. Put in your own registry, bucket, secret and node labels, then:
#   shapeline submit pipelines/examples/kubeflow_gpu/spec.yaml --host URL --namespace NAME --wait
name: product-photos
data:
  train: s3://my-bucket/photos/train # one folder of images for each class
  test: s3://my-bucket/photos/test
label: label

gpu: {count: 2, mixed_precision: true, required: true}

# Each iteration's candidates train in two pods at once, with one GPU each.
search: {iterations: 3, parallel: 2}
evaluate:
  thresholds: {accuracy: 0.9}

kubeflow:
  image: registry.example.com/ml/shapeline:0.1.0 # the steps with a GPU use the tag 0.1.0-gpu
  pipeline_root: s3://my-bucket/pipelines
  cpu: 2
  memory: 8Gi
  retries: 1
  steps:
    train: {cpu: 8, memory: 32Gi}
    search: {cpu: 4, memory: 32Gi}
  gpu:
    node_selector: {nvidia.com/gpu.product: NVIDIA-L4}
    tolerations:
      - {key: nvidia.com/gpu, effect: NoSchedule}
  env: {AWS_REGION: eu-west-1}
  secrets:
    - name: s3-access
      env: {AWS_ACCESS_KEY_ID: access-key, AWS_SECRET_ACCESS_KEY: secret-key}
