// Turns answers whose text is free into the facts that a client can depend on.

const isMeasured = /Time$|latency|^(CPU|Memory|Disk)|^ortserve_/

/** Prometheus text as `{ metric: { type, help, 'series{sorted labels}': value } }`. */
export function asMetrics({ text, ...answer }) {
  const metrics = {}
  let family
  for (const line of (text ?? '').split('\n').filter(Boolean)) {
    const [, comment, name, value] = /^# (HELP|TYPE) (\S+) (.*)/.exec(line) ?? []
    if (comment) {
      family = name
      metrics[name] = { ...metrics[name], [comment.toLowerCase()]: value }
      continue
    }
    const [, series, number] = /^([^{ ]+).* (\S+)$/.exec(line)
    const labels = (line.match(/\w+="[^"]*"/g) ?? []).map(withPlainBound).sort()
    metrics[family][`${series}{${labels}}`] = isMeasured.test(family) ? '<number>' : Number(number)
  }
  // Prometheus stores nothing for a metric that has only its two comments.
  const sampled = Object.entries(metrics).filter(([, lines]) => Object.keys(lines).length > 2)
  return { ...answer, metrics: Object.fromEntries(sampled.sort(([a], [b]) => (a < b ? -1 : 1))) }
}

function withPlainBound(label) {
  return label.replace(/^(le="\d+)\.0"/, '$1"')
}

/** An OpenAPI document as its version, its title and each operation's id, without the prose. */
export function asOperations(whole) {
  const { json, ...answer } = whole
  if (!json?.openapi) return whole
  const operations = Object.entries(json.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, { operationId }]) => [
      `${method.toUpperCase()} ${path}`,
      operationId ?? null,
    ]),
  )
  const { title, version } = json.info
  return {
    ...answer,
    api: { openapi: json.openapi, title, version, operations: Object.fromEntries(operations) },
  }
}
