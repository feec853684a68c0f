# The server for a team's store. compose.yaml runs it beside PostgreSQL; see docs/team-server.md.
FROM python:3.13-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY src src
ENV UV_PROJECT_ENVIRONMENT=/opt/moorage
RUN uv sync --frozen --no-dev --no-editable --compile-bytecode --extra postgres

FROM python:3.13-slim
COPY --from=build /opt/moorage /opt/moorage
RUN useradd --system --uid 10001 --create-home moorage && install -d -m 700 -o moorage /data
USER moorage
ENV PATH=/opt/moorage/bin:$PATH MOORAGE_HOME=/data
VOLUME /data
EXPOSE 7466
ENTRYPOINT ["moorage"]
CMD ["serve", "--host", "0.0.0.0", "--no-sync"]
