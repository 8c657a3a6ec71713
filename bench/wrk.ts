import { execFile } from 'node:child_process'
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { promisify } from 'node:util'

export const connections = 64

/** Answers per second, with each connection sending again as soon as it is answered. */
export async function measureThroughput(
  url: string,
  body: string,
  seconds: number,
  folder: string,
): Promise<number> {
  const script = join(folder, 'post.lua')
  const lines = [
    'wrk.method = "POST"',
    'wrk.headers["Content-Type"] = "application/json"',
    `wrk.body = [==[${body}]==]`,
  ]
  await writeFile(script, lines.join('\n'))
  const args = ['-t1', `-c${connections}`, `-d${seconds}s`, '--timeout', '30s', '-s', script, url]
  const { stdout } = await promisify(execFile)('wrk', args).catch(
    (error: NodeJS.ErrnoException) => {
      if (error.code !== 'ENOENT') throw error
      throw new Error(
        'The benchmark needs the load generator wrk: apt-get install wrk, or brew install wrk.',
      )
    },
  )
  const rate = /Requests\/sec:\s+([\d.]+)/.exec(stdout)?.[1]
  if (rate === undefined || /Non-2xx|Socket errors/.test(stdout))
    throw new Error(`Requests failed:\n${stdout}`)
  return Number(rate)
}
