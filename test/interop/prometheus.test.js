import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import t from 'tap'
import { call, serve } from '../support/cli.js'
import { projectRoot, tempFolder } from '../support/files.js'
import { prometheusProgram } from './support/programs.js'

const digits = join(projectRoot, 'model-store/digits')
const sample = readFileSync(join(digits, 'sample.png'))
const pollMs = 200
const mostPolls = 300

/** Starts a Prometheus that scrapes `metricsUrl`, and resolves with its own URL. */
async function startPrometheus(t, metricsUrl) {
  const config = {
    global: { scrape_interval: '1s' },
    scrape_configs: [
      { job_name: 'ortserve', static_configs: [{ targets: [new URL(metricsUrl).host] }] },
    ],
  }
  const flags = ['--config.file=config.yml', '--web.listen-address=127.0.0.1:0']
  const child = spawn(await prometheusProgram(), [...flags, '--storage.tsdb.path=data'], {
    cwd: tempFolder(t, { 'config.yml': config }),
    stdio: ['ignore', 'ignore', 'pipe'],
  })
  const ended = once(child, 'close')
  t.teardown(() => child.kill('SIGKILL') && ended)
  let log = ''
  return new Promise((resolve, reject) => {
    child.stderr.on('data', (text) => {
      log += text
      const address = /Listening on.* address=(127\.0\.0\.1:\d+)/.exec(log)?.[1]
      if (address && log.includes('ready to receive')) resolve(`http://${address}`)
    })
    ended.then(() => reject(new Error(`Prometheus ended: ${log}`)), reject)
  })
}

t.test('a real Prometheus scrapes the server', async (t) => {
  const server = await serve(t, [digits])
  const prometheus = await startPrometheus(t, server.metrics)

  /** The value of a query, as soon as a scrape has made it `isWanted`, or else the last one. */
  async function query(expression, isWanted = Number.isFinite) {
    const url = `${prometheus}/api/v1/query?${new URLSearchParams({ query: expression })}`
    for (let poll = 1; ; poll++) {
      const value = Number((await call(url)).body.data.result[0]?.value[1])
      if (isWanted(value) || poll === mostPolls) return value
      await delay(pollMs)
    }
  }

  const total = 'sum(ts_inference_requests_total{model_name="digits"})'
  t.equal(await query('up{job="ortserve"}'), 1, 'it accepts the exposition')
  t.equal(await query(total), 0, 'the series exists before the first call')

  const replies = []
  for (let burst = 0; burst < 10; burst++) {
    const calls = Array.from({ length: 4 }, () => server.predict('digits', sample))
    replies.push(...(await Promise.all(calls)))
  }
  t.same([...new Set(replies.map(({ status }) => status))], [200])
  const isAll = (count) => count >= replies.length
  t.equal(await query(total, isAll), replies.length, "TorchServe's counter has every call")
  t.equal(await query('ortserve_request_duration_seconds_count', isAll), replies.length)

  const p99 = await query(
    'histogram_quantile(0.99, sum by (le) (rate(ortserve_request_duration_seconds_bucket[5m])))',
  )
  t.ok(Number.isFinite(p99) && p99 > 0, `the p99 latency is ${p99} s`)
})
