import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { buffer, text } from 'node:stream/consumers'
import { cliPath, nodeOptions } from '../../support/cli.js'
import { tempFolder, writeFiles } from '../../support/files.js'

export const jsonLines = (lines) => lines.trimEnd().split('\n').map(JSON.parse)

/** The numbers from 1 to `count`, as text. */
export const numbers = (count) => Array.from({ length: count }, (_, index) => `${index + 1}`)

export const asLines = (lines) => lines.map((line) => `${line}\n`).join('')

/** A folder with `files` in `in/`, and ways to transform them into `out/`. */
export function workspace(t, files) {
  const cwd = tempFolder(t)
  writeFiles(join(cwd, 'in'), files)
  const out = join(cwd, 'out')

  function start(...args) {
    const command = [cliPath, 'transform', '--input', 'in', '--output', 'out', ...args]
    const child = spawn(process.execPath, command, {
      cwd,
      env: { ...process.env, NODE_OPTIONS: nodeOptions },
    })
    t.teardown(() => child.kill('SIGKILL'))
    const ended = Promise.all([once(child, 'exit'), text(child.stdout), text(child.stderr)]).then(
      // On a slow machine there are progress lines too.
      ([[code], stdout, stderr]) => ({ code, stdout, stderr: stderr.replace(/^\d+%.*\n/gm, '') }),
    )
    return { child, ended }
  }

  /** The text of each file in `out/` that is not hidden. */
  function outputs() {
    const names = existsSync(out) ? readdirSync(out, { recursive: true }).sort() : []
    const shown = names.filter((name) => name[0] !== '.' && statSync(join(out, name)).isFile())
    return Object.fromEntries(shown.map((name) => [name, readFileSync(join(out, name), 'utf8')]))
  }

  return { cwd, out, start, run: (...args) => start(...args).ended, outputs }
}

/**
 * A server that answers with what `respond(body, request)` gives: a body, or `{ status, headers,
 * body }`. For undefined it says nothing. `seen` has the bodies that were posted.
 */
export async function mockServer(t, respond) {
  const seen = []
  const server = createServer(async (request, response) => {
    const body = await buffer(request).then(String, () => undefined)
    if (body === undefined) return
    if (request.method === 'POST') seen.push(body)
    const answer = await respond(body, request)
    if (answer === undefined) return
    const isBody = typeof answer === 'string' || Buffer.isBuffer(answer)
    const { status = 200, headers, body: content } = isBody ? { body: answer } : answer
    response.writeHead(status, headers).end(content)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const stop = () => server.close().closeAllConnections()
  t.teardown(stop)
  return { url: `http://127.0.0.1:${server.address().port}`, seen, stop }
}

export const lineByLine = ['--split', 'line', '--concurrency', '1']
export const errorLine = '{"error":"No","status":400}'

/** Echoes each body after `prefix`, unless `statuses` has one for it. */
export async function echoServer(t) {
  const state = { prefix: '', statuses: {} }
  const server = await mockServer(t, (body) =>
    body in state.statuses ? { status: state.statuses[body], body: 'No' } : state.prefix + body,
  )
  return { ...server, set: (prefix, statuses = {}) => Object.assign(state, { prefix, statuses }) }
}
