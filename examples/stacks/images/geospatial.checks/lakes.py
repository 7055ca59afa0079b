DRIVER = """
import ray, subprocess

@ray.remote
def describe():
    import geopandas
    geopandas.read_file("/opt/data/lakes.json").to_crs("EPSG:3857").geometry.to_file("/tmp/lakes.shp")
    return subprocess.check_output(["shpdump", "-ho", "/tmp/lakes.shp"], text=True)

print(ray.get(describe.remote()))
"""


def test_a_task_projects_the_lakes_and_shpdump_reads_them(node):
    assert "# of Shapes: 25" in node.python(DRIVER)
