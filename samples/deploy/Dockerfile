# Build from the root of the repository: docker build -f samples/deploy/Dockerfile -t windrow-app .

# Makes the package. In your own project, drop this stage and install your package.json below.
FROM node:22-slim AS package
WORKDIR /source
COPY . .
RUN npm run build && npm pack --ignore-scripts --pack-destination /tmp

FROM node:22-slim
WORKDIR /app
COPY --from=package /tmp/windrow-*.tgz ./
RUN echo '{ "private": true, "type": "module" }' > package.json \
  && npm install --omit=dev ./windrow-*.tgz \
  && npm cache clean --force
COPY samples/deploy/app.ts ./

ENV NODE_ENV=production \
  PATH=/app/node_modules/.bin:$PATH \
  WINDROW_HOST=0.0.0.0 \
  WINDROW_PORT=7400 \
  WINDROW_HTTP_HOST=0.0.0.0 \
  WINDROW_HTTP_PORT=9400
EXPOSE 7400 9400
USER 1000
HEALTHCHECK --interval=5s --start-period=30s \
  CMD ["node", "-e", "fetch('http://127.0.0.1:9400/readyz').then((r) => process.exit(r.ok ? 0 : 1))"]
# No shell and no npm in between, so that SIGTERM reaches the silo.
CMD ["windrow", "silo", "app.ts"]
