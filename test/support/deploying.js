import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { stringify } from 'yaml'
import { call, runCli } from './cli.js'
import { until } from './control.js'
import { writeFiles } from './files.js'

/** A handler that answers each request with `expression`, which may use `body` and `delay`. */
export const answering = (expression) => `
  import { setTimeout as delay } from 'node:timers/promises'
  export default {
    handle: (requests) => Promise.all(requests.map(async ({ body }) => ${expression})),
  }`

/** Runs `ortserve deploy --json` on a spec, which is an object or YAML. Adds `report` and `stage(name)`. */
export async function deploy(server, spec, ...flags) {
  writeFiles(server.cwd, { 'deploy.yaml': typeof spec === 'string' ? spec : stringify(spec) })
  const file = join(server.cwd, 'deploy.yaml')
  const ended = await runCli(['deploy', file, '--url', server.management, '--json', ...flags])
  const report = ended.stdout === '' ? undefined : JSON.parse(ended.stdout)
  return { ...ended, report, stage: (name) => stageOf(report, name) }
}

export function stageOf(report, name) {
  return report.stages.find((stage) => stage.name === name)
}

export async function submit(server, spec) {
  const path = `/deployments?base=${encodeURIComponent(server.cwd)}`
  return server.manage('POST', path, { body: spec })
}

export function untilOver(server, id) {
  return until(async () => {
    const { body } = await server.manage('GET', `/deployments/${id}`)
    return body.status !== 'running' && body
  })
}

/** Callers that send until `stop`, which resolves with how many responses had each "STATUS VERSION". */
export function keepCalling(send, clients = 4, pauseMs = 5) {
  const counts = {}
  let isOver = false
  const loops = Array.from({ length: clients }, async () => {
    while (!isOver) {
      const { status, headers } = await send()
      const key = `${status} ${headers.get('x-model-version')}`
      counts[key] = (counts[key] ?? 0) + 1
      // Without it, they would take the processor from the other tests.
      await delay(pauseMs)
    }
  })
  return async () => {
    isOver = true
    await Promise.all(loops)
    return counts
  }
}

/** One side of a battle: a response that this version has really given. */
export async function answerBy(server, model, version, body = 'x', options = {}) {
  const { headers } = await server.predict(`${model}/${encodeURIComponent(version)}`, body, options)
  return { id: headers.get('x-request-id'), version }
}

export function sendFeedback(server, model, winner, loser) {
  return call(`${server.inference}/feedback`, { method: 'POST', body: { model, winner, loser } })
}

/** Mulberry32. */
export function seeded(seed) {
  let state = seed
  return () => {
    state = (state + 0x6d2b79f5) | 0
    let mixed = Math.imul(state ^ (state >>> 15), 1 | state)
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32
  }
}
