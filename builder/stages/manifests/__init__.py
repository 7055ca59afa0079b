"""Reading, pinning and checking the files that run an image: KubeRay, Helm, Kustomize, the launcher."""
