# From the repository's root: docker build -f deploy/Dockerfile -t fairq .
FROM python:3.12-slim AS build
COPY pyproject.toml setup.cfg README.md /src/
COPY scheduler /src/scheduler
COPY sql /src/sql
RUN python -m venv /opt/fairq && /opt/fairq/bin/pip install --no-cache-dir '/src[ec2,kubernetes,notify,s3,sso]'

FROM python:3.12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap skopeo tini umoci \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 7420 --create-home fairq \
    && install -d -o fairq -m 700 /var/lib/fairq
COPY --from=build /opt/fairq /opt/fairq
ENV PATH=/opt/fairq/bin:$PATH
USER 7420
EXPOSE 7420
ENTRYPOINT ["tini", "--", "fairq"]
CMD ["server", "--host", "0.0.0.0", "--dir", "/var/lib/fairq"]
