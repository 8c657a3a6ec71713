import { execFile } from 'node:child_process'
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { promisify } from 'node:util'

export const connections = 64

export interface LoadResult {
  readonly rate: number
  readonly requests: number
  readonly failed: number
}

/** Each connection sends again as soon as it is answered. Several bodies are sent in turn. */
export async function applyLoad(
  url: string,
  body: string | readonly string[],
  seconds: number,
  folder: string,
  { allowFailures = false, clients = connections } = {},
): Promise<LoadResult> {
  const script = join(folder, 'post.lua')
  const lines = [
    'wrk.method = "POST"',
    'wrk.headers["Content-Type"] = "application/json"',
    `local bodies, sent = {${[body].flat().map((it) => `[==[${it}]==]`)}}, 0`,
    'wrk.body = bodies[1]',
    // wrk stays out of Lua while it runs, unless `request` exists.
    'if #bodies > 1 then request = function()',
    '  sent = sent + 1',
    '  return wrk.format(nil, nil, nil, bodies[sent % #bodies + 1])',
    'end end',
  ]
  await writeFile(script, lines.join('\n'))
  const stdout = await runWrk(url, script, clients, seconds)
  const read = (pattern: RegExp): number => Number(pattern.exec(stdout)?.[1] ?? 0)
  const failed = read(/Non-2xx or 3xx responses: (\d+)/)
  if (/Socket errors/.test(stdout) || (failed > 0 && !allowFailures))
    throw new Error(`Requests failed:\n${stdout}`)
  return { rate: read(/Requests\/sec:\s+([\d.]+)/), requests: read(/(\d+) requests in/), failed }
}

/** Resolves with what wrk printed. */
export async function runWrk(
  url: string,
  script: string,
  clients: number,
  seconds: number,
  scriptArgs: readonly string[] = [],
): Promise<string> {
  const args = ['-t1', `-c${clients}`, `-d${seconds}s`, '--timeout', '30s', '-s', script, url]
  const { stdout } = await promisify(execFile)('wrk', [...args, '--', ...scriptArgs], {
    maxBuffer: 2 ** 26,
  }).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'ENOENT') throw error
    throw new Error(
      'The benchmark needs the load generator wrk: apt-get install wrk, or brew install wrk.',
    )
  })
  return stdout
}
