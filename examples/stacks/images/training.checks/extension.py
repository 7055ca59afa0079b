def test_the_extension_computes_on_the_cpu(host):
    code = "import scaled, torch; print(scaled.scale(torch.ones(2), 3.0).tolist())"
    assert host.check_output("python -c %s", code) == "[3.0, 3.0]"


def test_the_compiler_stayed_out(host):
    assert not host.exists("nvcc")
