{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "small", "namespace": "ml"}, "spec": {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": 1, "cpu": 2, "memory": "1Gi"}}}]}}
---
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "large", "namespace": "ml"}, "spec": {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": 4, "cpu": 2, "memory": "1Gi"}}}]}}
---
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "scripted", "namespace": "ml"}, "spec": {"containers": [{"name": "main", "resources": {"limits": {"example.com/gpu": 1, "cpu": 2, "memory": "1Gi"}}}]}}
