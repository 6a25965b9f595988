from tests.api.access import READERS, RUNNERS, Attempt, case


@case("upload_file", roles=RUNNERS, strangers="served")
async def _(owner):
    return Attempt(files={"file": ("a.txt", b"text")})


@case("download_file", roles=READERS)
@case("show_file", roles=READERS)
async def _(owner):
    return Attempt(path=await owner.client.upload("a.txt", b"text"))


@case("list_run_files", roles=READERS)
async def _(owner):
    return Attempt(run_id=(await owner.finished())["id"])
