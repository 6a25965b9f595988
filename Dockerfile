ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
# Without bytecode, every start would compile litellm again: the running user can't write it.
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 VIRTUAL_ENV=/opt/perdure
RUN pip install --no-cache-dir 'uv>=0.13' && python -m venv /opt/perdure
WORKDIR /source
COPY requirements.txt .
RUN uv pip install --requirements requirements.txt
COPY . .
RUN uv pip install --no-deps . && uv pip check

FROM ${PYTHON_IMAGE}
RUN useradd --uid 10001 --create-home perdure
COPY --from=build /opt/perdure /opt/perdure
ENV PATH=/opt/perdure/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/perdure
EXPOSE 8000
ENTRYPOINT ["perdure"]
CMD ["serve", "--config", "/config/perdure.yaml", "--host", "0.0.0.0", "--port", "8000"]
