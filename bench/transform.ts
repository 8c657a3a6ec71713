// Whether `ortserve transform` needs more memory for 1 GB of input than for a tenth of it.
import { spawn } from 'node:child_process'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { createReadStream } from 'node:fs'
import { readFile, rm, writeFile } from 'node:fs/promises'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { type BenchOptions, printHeader, printRow } from './report.js'

const recordBytes = 1000
const maxGrowth = 1.25

const ways = {
  'A record a request': ['--split', 'line'],
  '100 records a request': ['--split', 'line', '--records-per-request', '100'],
  'The whole file in one request': [],
}

export async function measureTransform({ folder }: BenchOptions): Promise<void> {
  // An echo, so that the output is as large as the input, and can be checked against it.
  const server = createServer((request, response) => request.pipe(response))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
  const [small, large] = [join(folder, 'small.jsonl'), join(folder, 'large.jsonl')]
  try {
    await writeFile(small, megabytesOfRecords(100))
    await writeFile(large, megabytesOfRecords(1000))
    printHeader('Transform', 'Peak MB for 100 MB', 'For 1 GB', 'Seconds for 1 GB', 'Target')
    for (const [way, flags] of Object.entries(ways)) {
      const first = await transform(url, small, folder, flags)
      const second = await transform(url, large, folder, flags)
      const figures = [first.peakMegabytes, second.peakMegabytes, second.seconds]
      printRow(
        [way, ...figures.map((figure) => figure.toFixed(0)), `${maxGrowth} times or less`],
        second.peakMegabytes <= first.peakMegabytes * maxGrowth,
      )
    }
  } finally {
    server.close()
    await Promise.all([small, large].map((path) => rm(path, { force: true })))
  }
}

function* megabytesOfRecords(megabytes: number): Generator<string> {
  const perMegabyte = 1_000_000 / recordBytes
  const record = (id: number): string =>
    `${`{"id":${id},"text":"`.padEnd(recordBytes - 3, 'x')}"}\n`
  for (let done = 0; done < megabytes; done++) {
    yield Array.from({ length: perMegabyte }, (_, n) => record(done * perMegabyte + n)).join('')
  }
}

async function transform(
  url: string,
  input: string,
  output: string,
  flags: readonly string[],
): Promise<{ peakMegabytes: number; seconds: number }> {
  const cli = fileURLToPath(new URL('../server/cli/main.js', import.meta.url))
  const args = [cli, 'transform', url, '--input', input, '--output', output, ...flags]
  const startedMs = performance.now()
  const child = spawn(process.execPath, args, { stdio: 'ignore' })
  let peakMegabytes = 0
  while (child.exitCode === null && child.signalCode === null) {
    // Linux keeps the peak, so none falls between two looks.
    const status = await readFile(`/proc/${child.pid}/status`, 'utf8').catch(() => '')
    peakMegabytes = Number(/VmHWM:\s+(\d+)/.exec(status)?.[1]) / 1000 || peakMegabytes
    await delay(20)
  }
  const seconds = (performance.now() - startedMs) / 1000
  if (child.exitCode !== 0) throw new Error(`ortserve ${args.slice(1).join(' ')} failed.`)
  if ((await digest(input)) !== (await digest(`${input}.out`))) {
    throw new Error(`${input}.out differs from its input.`)
  }
  await rm(`${input}.out`)
  return { peakMegabytes, seconds }
}

async function digest(path: string): Promise<string> {
  const hash = createHash('sha256')
  for await (const chunk of createReadStream(path) as AsyncIterable<Buffer>) hash.update(chunk)
  return hash.digest('hex')
}
