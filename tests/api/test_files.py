from perdure.files.paths import MAX_FILE_BYTES
from tests.api.support import error_of, on_sqlite
from tests.support.scripts import call, script


async def test_what_a_run_wrote_is_listed_and_fetched_by_its_owner_alone(api):
    client = await api.client(user="u1")
    run = await client.settled(await client.start(script(call("write_file", path='out/ré "x";.html', content="<b>"))))
    [file] = (await client.read(f"/v1/runs/{run['id']}/files"))["data"]
    assert (file["name"], file["size"]) == ('out/ré "x";.html', 3)
    response = await client.get(f"/v1/files/{file['path']}")
    assert (response.text, response.headers["content-type"]) == ("<b>", "application/octet-stream")
    assert response.headers["content-disposition"] == (
        "attachment; filename=\"r___x__.html\"; filename*=UTF-8''r%C3%A9%20%22x%22%3B.html"
    )
    for stranger in (await api.client(user="u2"), await api.client(tenant="rival")):
        error_of(await stranger.get(f"/v1/files/{file['path']}"), 404)
    error_of(await client.get("/v1/files/..%2F..%2Fperdure.db"), 404)


@on_sqlite
async def test_no_upload_is_shown_as_a_live_page(admin):
    for name, declared, shown in [
        ("page.html", "image/png", "text/plain; charset=utf-8"),
        ("drawing.SVG", "image/svg+xml", "text/plain; charset=utf-8"),
        ("nameless", "text/html", "text/plain; charset=utf-8"),
        ("../../photo.png", "text/html", "image/png"),
    ]:
        response = await admin.get(f"/v1/media/{await admin.upload(name, b'<script>1</script>', declared)}")
        assert (response.headers["content-type"], response.headers["x-content-type-options"]) == (shown, "nosniff")
        assert "sandbox" in response.headers["content-security-policy"]


@on_sqlite
async def test_ranges(admin):
    path = f"/v1/media/{await admin.upload('a.mp3', b'0123456789')}"
    for asked, status, text, content_range in [
        ("bytes=2-4", 206, "234", "bytes 2-4/10"),
        ("bytes=7-", 206, "789", "bytes 7-9/10"),
        ("bytes=-2", 206, "89", "bytes 8-9/10"),
        ("bytes=8-99999999999999999999", 206, "89", "bytes 8-9/10"),
        *((ignored, 200, "0123456789", None) for ignored in ["bytes=4-2", "bytes=0-1,3-4", "lines=1-2", "bytes=-"]),
    ]:
        response = await admin.get(path, headers={"range": asked})
        assert (response.status_code, response.text, response.headers.get("content-range")) == (
            status,
            text,
            content_range,
        )
    for past in ("bytes=10-", "bytes=-0", f"bytes={'9' * 30}-"):
        error_of(await admin.get(path, headers={"range": past}), 416)
    for tag, status in [(response.headers["etag"], 206), ('"older"', 200)]:
        assert (await admin.get(path, headers={"range": "bytes=1-", "if-range": tag})).status_code == status


@on_sqlite
async def test_an_upload_may_be_as_large_as_a_file_and_no_larger(admin):
    path = await admin.upload("a.bin", bytes(MAX_FILE_BYTES))
    assert len((await admin.get(f"/v1/files/{path}")).content) == MAX_FILE_BYTES
    for over in (1, 1024**2):
        response = await admin.post("/v1/files/upload", files={"file": ("a.bin", bytes(MAX_FILE_BYTES + over))})
        assert error_of(response, 413)["message"] == "A file may hold 25 MiB"


@on_sqlite
async def test_a_bad_form_is_refused(admin):
    multipart = {"content-type": "multipart/form-data; boundary=b"}
    cut_off = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nhalf of it'
    for options in [
        {"json": {"file": "a"}},
        {"data": {"file": "text"}},
        {"files": {"other": ("a", b"a")}},
        {"files": [("file", ("a", b"a")), ("file", ("b", b"b"))]},
        {"content": b"nonsense", "headers": multipart},
        {"content": cut_off, "headers": multipart},
        {"content": b"--b\r\n", "headers": {"content-type": "multipart/form-data"}},
    ]:
        error_of(await admin.post("/v1/files/upload", **options), 422)
