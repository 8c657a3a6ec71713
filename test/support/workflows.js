import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { call } from './cli.js'
import { until } from './control.js'

/**
 * For the top of a handler file. `note` adds a line to a file in the server's folder and gives how
 * often that line is there; `gate` waits until the test calls `release`. Both outlast the worker.
 */
export const handlerTools = `
  import { appendFileSync, existsSync, readFileSync } from 'node:fs'
  import { setTimeout as delay } from 'node:timers/promises'
  function note(line) {
    appendFileSync('notes.txt', line + '\\n')
    return readFileSync('notes.txt', 'utf8').split('\\n').filter((it) => it === line).length
  }
  async function gate(name) {
    while (!existsSync('gate-' + name)) await delay(5)
  }
  const refusal = (statusCode, message) => Object.assign(new Error(message), { statusCode })
`

export function workflowFolder(folder, spec, functions = '', files = {}) {
  const all = { 'workflow.yaml': spec, 'handler.mjs': handlerTools + functions, ...files }
  return Object.fromEntries(Object.entries(all).map(([name, it]) => [`${folder}/${name}`, it]))
}

export function notes({ cwd }) {
  const file = join(cwd, 'notes.txt')
  return existsSync(file) ? readFileSync(file, 'utf8').trimEnd().split('\n') : []
}

export function untilNoted(server, ...lines) {
  return until(() => lines.every((line) => notes(server).includes(line)))
}

export function release({ cwd }, ...gates) {
  for (const name of gates) writeFileSync(join(cwd, `gate-${name}`), '')
}

export const asJob = { headers: { prefer: 'respond-async' } }
export const withKey = (key) => ({ headers: { 'idempotency-key': key } })

export async function jobStatus(server, id) {
  return (await call(`${server.inference}/jobs/${id}`)).body
}

export function jobResult(server, id) {
  return call(`${server.inference}/jobs/${id}/result`, { headers: { prefer: 'wait=170' } })
}
