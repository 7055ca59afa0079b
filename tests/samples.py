import codecs

MINIMAL = 'python = "3.11"\n[ray]\nversion = "2.44.1"\n'
WITH_FILE = MINIMAL + '[packages]\npip-files = ["r.txt"]\n'

SAVES = [
    str.encode,
    lambda text: codecs.BOM_UTF8 + text.encode(),
    lambda text: text.replace("\n", "\r\n").encode(),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
]


def placed(wanted):
    return [(each.text, str(each.origin)) for each in wanted]


def texts(wanted):
    return [each.text for each in wanted]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
