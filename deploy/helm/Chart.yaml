apiVersion: v2
name: batchwire
description: Batches samples for training
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
