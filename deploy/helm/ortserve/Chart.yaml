apiVersion: v2
name: ortserve
description: An inference server on ONNX Runtime, with replicas that follow its demand
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
