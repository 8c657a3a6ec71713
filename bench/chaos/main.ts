import { mkdtemp, realpath, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Command, InvalidArgumentError } from 'commander'
import { printReport, total } from './report.js'
import { runChaos } from './run.js'

const faultsPerProgressLine = 50

function wholeNumber(text: string): number {
  if (/^\d{1,9}$/.test(text)) return Number(text)
  throw new InvalidArgumentError('It must be a whole number.')
}

const { seed, requests, faults, maxSeconds } = new Command('npm run chaos --')
  .description('Injects faults into a server under load, and checks every outcome')
  .option('--seed <n>', 'decides the faults and their order', wholeNumber, 1)
  .option('--requests <n>', 'the minimum number of requests', wholeNumber, 100_000)
  .option('--faults <n>', 'the number of faults', wholeNumber, 100)
  .option('--max-seconds <n>', 'a run that takes longer fails', wholeNumber, 3600)
  .parse()
  .opts<Record<'seed' | 'requests' | 'faults' | 'maxSeconds', number>>()

if (process.platform !== 'linux') {
  console.error('error: The chaos run needs Linux, since it finds stray workers in /proc.')
  process.exit(1)
}

const stop = new AbortController()
setTimeout(() => stop.abort(`The run was not over within ${maxSeconds} s.`), maxSeconds * 1000)
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => stop.abort(`Got ${signal}.`))

const seconds = (): string => `${Math.round(process.uptime())} s`
const folder = await realpath(await mkdtemp(join(tmpdir(), 'ortserve-chaos-')))
const results = await runChaos({
  seed,
  requests,
  faults,
  folder,
  signal: stop.signal,
  onProgress({ callLog: { calls, violations }, faults }) {
    const count = total(faults)
    if (count % faultsPerProgressLine !== 0) return
    console.error(
      `${seconds()}: ${count} faults, ${calls} requests, ${violations.length} violations`,
    )
  },
})
console.log(`Seed ${seed}, ${seconds()}, Node ${process.versions.node}`)
printReport(results)
const isClean = results.callLog.violations.length === 0
if (isClean) await rm(folder, { recursive: true })
else console.log(`\nThe server's log and state are in ${folder}.`)
// After a run that was ended early, clients may still be waiting.
process.exit(isClean ? 0 : 1)
