SERVICE = """\
kind: RayService
spec:
  serveConfigV2: |
    applications:
      - name: score
        runtime_env:
          pip: {packages: [six]}
          working_dir: https://example.com/a.zip
      - name: explain
        runtime_env:
          conda:
            dependencies: [ffmpeg, pip: [lz4]]
  rayClusterConfig:
    rayVersion: 2.42.1
    headGroupSpec:
      template: {spec: {containers: [image: "rayproject/ray:2.44.1-py310-aarch64"]}}
"""


def test_a_service_gives_its_ray_and_what_its_runtime_envs_install(translate):
    imported = translate("service.yaml", SERVICE)
    spec = imported.spec
    assert (spec["python"], spec["ray"]["version"], spec["platforms"]) == ("3.10", "2.44.1", ["linux/arm64"])
    assert "serve" in spec["ray"]["extras"]
    assert spec["packages"] == {"pip": ["six"]}
    assert spec["envs"] == {"explain": {"pip": ["lz4"], "conda": ["ffmpeg"]}}
    assert imported.left_out == [(8, "working_dir: …"), (14, "ray==2.42.1")]
    assert [line for line, _ in imported.edits] == [7, 12, None]


def test_a_job_on_an_unknown_image_goes_by_its_ray_version(translate):
    text = "kind: RayJob\nspec:\n  runtimeEnvYAML: 'uv: [six]'\n  rayClusterSpec: {rayVersion: '2.50.0'}"
    spec = translate("job.yaml", text).spec
    assert (spec["ray"]["version"], spec["packages"]) == ("2.50.0", {"pip": ["six"]})
