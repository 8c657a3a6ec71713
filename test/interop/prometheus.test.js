import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import t from 'tap'
import { parse } from 'yaml'
import { call, serve } from '../support/cli.js'
import { projectRoot, tempFolder } from '../support/files.js'
import { prometheusProgram, run } from './support/programs.js'

const digits = join(projectRoot, 'model-store/digits')
const sample = readFileSync(join(digits, 'sample.png'))
const alertsFile = join(projectRoot, 'deploy/prometheus/alerts.yaml')
const pollMs = 200
const mostPolls = 300

/** Starts a Prometheus that scrapes `metricsUrl`, and resolves with its own URL. */
async function startPrometheus(t, metricsUrl) {
  const config = {
    global: { scrape_interval: '1s' },
    rule_files: [alertsFile],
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

const generator = `gpt2=${join(projectRoot, 'test/runtime/generation/models/gpt2')}`
const workflow = `load_workflows=${join(projectRoot, 'workflow-store/read_number')}`
const server = await serve(t, [digits, generator, '--set', workflow])
const prometheus = await startPrometheus(t, server.metrics)
const promtool = (await prometheusProgram()).replace(/prometheus$/, 'promtool')

/** The value of a query, as soon as a scrape has made it `isWanted`, or else the last one. */
async function query(expression, isWanted = Number.isFinite) {
  const url = `${prometheus}/api/v1/query?${new URLSearchParams({ query: expression })}`
  for (let poll = 1; ; poll++) {
    const value = Number((await call(url)).body.data.result[0]?.value[1])
    if (isWanted(value) || poll === mostPolls) return value
    await delay(pollMs)
  }
}

t.test('a real Prometheus scrapes the server', async (t) => {
  const total = 'sum(ts_inference_requests_total{model_name="digits"})'
  t.equal(await query('up{job="ortserve"}'), 1, 'it accepts the exposition')
  t.equal(await query(total), 0, 'the series exists before the first call')

  const replies = []
  for (let burst = 0; burst < 10; burst++) {
    const calls = Array.from({ length: 4 }, () => server.predict('digits', sample))
    replies.push(...(await Promise.all(calls)))
  }
  t.strictSame([...new Set(replies.map(({ status }) => status))], [200])
  const isAll = (count) => count >= replies.length
  t.equal(await query(total, isAll), replies.length, "TorchServe's counter has every call")
  t.equal(
    await query('ortserve_request_duration_seconds_count{model_name="digits"}', isAll),
    replies.length,
  )

  const p99 = await query(
    'histogram_quantile(0.99, sum by (le) (rate(ortserve_request_duration_seconds_bucket[5m])))',
  )
  t.ok(Number.isFinite(p99) && p99 > 0, `the p99 latency is ${p99} s`)
})

t.test("each of the dashboard's queries has data", async (t) => {
  const { panels, templating } = JSON.parse(
    readFileSync(join(projectRoot, 'deploy/grafana/dashboard.json')),
  )
  await server.predict('gpt2', { prompt: 'Hello', max_output_tokens: 4 })
  await server.run(
    'read_number',
    readFileSync(join(projectRoot, 'workflow-store/read_number/sample.png')),
  )
  const values = { job: 'ortserve', model: '.*', __rate_interval: '5m' }
  const filled = (text) => text.replace(/\$(\w+)/g, (_, name) => values[name])
  for (const { title, targets = [] } of panels) {
    for (const { expr } of targets) {
      // NaN, as for a model that has had no request, is no data.
      t.ok((await query(`(${filled(expr)}) >= 0`)) >= 0, title)
      t.notMatch(expr, /ortserve_\w+\b(?!{job=~"\$job")/, 'it reads only the chosen jobs')
    }
  }
  for (const variable of templating.list.filter(({ type }) => type === 'query')) {
    const [, series, label] = /^label_values\((.*), (\w+)\)$/.exec(filled(variable.query))
    t.ok((await query(`count(${series} and on (${label}) {${label}!=""})`)) > 0, variable.name)
  }
})

t.test('promtool accepts the metrics', async (t) => {
  const checking = run(promtool, ['check', 'metrics'])
  checking.child.stdin.end(await server.scrape())
  const { stdout, stderr } = await checking.catch((error) => error)
  // TorchServe's names break Prometheus's conventions, and dashboards need them as they are.
  const complaints = (stdout + stderr).split('\n').filter((line) => /^(ortserve_|error)/.test(line))
  t.strictSame(complaints, [])
  const ours = run(promtool, ['check', 'metrics'])
  ours.child.stdin.end(`${(await server.scrape()).match(/^(# \w+ )?ortserve_.*/gm).join('\n')}\n`)
  await t.resolves(ours)
})

t.test(
  'the alert rules load, read series that exist, and fire on their faults alone',
  async (t) => {
    const [{ rules }] = parse(readFileSync(alertsFile, 'utf8')).groups
    t.match(
      (await run(promtool, ['check', 'rules', alertsFile])).stdout,
      `${rules.length} rules found`,
    )
    for (const selector of new Set(
      rules.flatMap(({ expr }) => expr.match(/\b(ortserve_\w+|up)({.*?})?/g)),
    ))
      t.ok((await query(`count(${selector})`)) > 0, selector)

    const [rising, flat] = ['0+60x30', '0x30']
    const faults = {
      OrtserveDown: ['up{job="ortserve"}', flat, '1x30'],
      OrtserveRequestsFailing: ['ortserve_requests_total{outcome="failed"}', rising, flat],
      OrtserveOverloaded: ['ortserve_requests_total{outcome="refused"}', rising, flat],
      OrtserveWorkflowFailing: ['ortserve_workflow_runs_total{outcome="failed"}', rising, flat],
      OrtserveWorkersDying: ['ortserve_workers_lost_total', rising, flat],
      OrtserveWorkerStuck: ['ortserve_workers{state="stuck"}', '1x30', flat],
      OrtserveJobsStalled: ['ortserve_jobs{status="queued"}', '5x30', flat],
      OrtserveAnswersLost: ['ortserve_undelivered_answers_total', rising, flat],
    }
    t.strictSame(
      Object.keys(faults),
      rules.map(({ alert }) => alert),
    )
    const tests = Object.keys(faults).map((firing) => ({
      interval: '1m',
      input_series: [
        ...Object.entries(faults).map(([name, [series, bad, good]]) => ({
          series,
          values: name === firing ? bad : good,
        })),
        { series: 'ortserve_requests_total{outcome="ok"}', values: rising },
        { series: 'ortserve_jobs{status="running"}', values: flat },
        { series: 'ortserve_jobs_finished_total', values: flat },
      ],
      promql_expr_test: [
        {
          expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
          eval_time: '25m',
          exp_samples: [{ labels: `{alertname="${firing}"}`, value: 1 }],
        },
      ],
    }))
    const cwd = tempFolder(t, { 'tests.yml': { rule_files: [alertsFile], tests } })
    await t.resolves(run(promtool, ['test', 'rules', 'tests.yml'], { cwd }))
  },
)
