import { join } from 'node:path'
import fc from 'fast-check'
import t from 'tap'
import {
  readModelConfig,
  resolveModelSettings,
} from '../../../dist/src/base/config/model-config.js'
import { loadServerConfig } from '../../../dist/src/base/config/server-config.js'
import { explain } from '../../../dist/src/base/core/errors.js'
import { tempFolder } from '../../support/files.js'

const defaults = await loadServerConfig({ flags: [], env: {}, models: [] })

function resolve({ yaml = {}, json, registration, server }) {
  const models = json ? [{ name: 'm', version: '1.0', values: json }] : []
  return resolveModelSettings({
    name: 'm',
    version: '1.0',
    server: { ...defaults, models, ...server },
    yaml: { values: yaml, document: yaml, notes: [] },
    registration,
  })
}

const readYaml = (t, content) =>
  readModelConfig(join(tempFolder(t, { 'm.yaml': content }), 'm.yaml'))

t.test("settings take TorchServe's order, and an absent key overrides nothing", async (t) => {
  const all = {
    yaml: { batchSize: 2, responseTimeout: 2 },
    json: { batchSize: 3, responseTimeout: 3 },
    registration: { batchSize: 1, responseTimeout: 1 },
  }
  const pick = (sources) => {
    const { batchSize, responseTimeoutSec } = resolve(sources).settings
    return [batchSize, responseTimeoutSec]
  }
  t.strictSame(pick(all), [1, 2])
  t.match(resolve(all).notes, [{ message: /responseTimeout is 2 .* outranks the call's 1/ }])
  t.strictSame(pick({ ...all, registration: {} }), [2, 2])
  t.strictSame(
    pick({ ...all, yaml: { minWorkers: 1 }, registration: { responseTimeout: 1 } }),
    [3, 3],
  )
  t.strictSame(pick({ yaml: { minWorkers: 1 }, server: { default_response_timeout: 9 } }), [
    undefined,
    9,
  ])
  t.equal(
    resolve({ yaml: { maxBatchDelay: 0 }, json: { maxBatchDelay: 5 } }).settings.maxBatchDelayMs,
    0,
  )
})

t.test('worker counts', async (t) => {
  const four = { default_workers_per_model: 4 }
  const cases = [
    [{}, { fastestUpTo: Number.POSITIVE_INFINITY }],
    [{ yaml: { maxWorkers: 2 } }, { fastestUpTo: 2 }],
    [{ server: four }, [4, 4]],
    [{ server: four, yaml: { maxWorkers: 2 } }, [2, 2]],
    [{ server: four, json: { minWorkers: 1, maxWorkers: 3 } }, [1, 3]],
    [{ yaml: { minWorkers: 5 }, json: { minWorkers: 1, maxWorkers: 3 } }, [5, 5]],
    [{ yaml: { minWorkers: 0, maxWorkers: 1 } }, [0, 1]],
    [{ registration: {} }, [0, 0]],
    [{ registration: {}, json: { minWorkers: 3 } }, [0, 0]],
    [{ registration: {}, server: four }, [4, 4]],
    [{ registration: { minWorkers: 0 }, server: four }, [0, 0]],
    [{ registration: { minWorkers: 1 }, yaml: { minWorkers: 2, maxWorkers: 3 } }, [2, 3]],
  ]
  for (const [sources, wanted] of cases) {
    const expected = Array.isArray(wanted)
      ? { minWorkers: wanted[0], maxWorkers: wanted[1] }
      : wanted
    t.strictSame(resolve(sources).settings.workers, expected, JSON.stringify(sources))
  }
})

t.test('the minimum never exceeds the maximum', async (t) => {
  const count = fc.option(fc.nat(5), { nil: undefined })
  const range = fc.record({ minWorkers: count, maxWorkers: count })
  const sources = fc.record({
    yaml: range,
    json: range,
    registration: fc.option(fc.record({ minWorkers: count }), { nil: undefined }),
    server: fc.record({ default_workers_per_model: count }),
  })
  const property = fc.property(sources, (given) => {
    const { workers } = resolve(given).settings
    return 'fastestUpTo' in workers || workers.minWorkers <= workers.maxWorkers
  })
  t.doesNotThrow(() => fc.assert(property, { seed: 3, numRuns: 1000 }))
})

t.test('model-config.yaml as people save it', async (t) => {
  const text =
    'batchSize: "8"  # quoted\r\ndeviceType: GPU\r\ndeviceIds: [0, 1]\r\nresponseTimeout: 10_000_000\r\nhandler:\r\n  top: 3\r\n'
  for (const content of [text, `\ufeff${text}`, Buffer.from(`\ufeff${text}`, 'utf16le')]) {
    const { values, document, notes } = await readYaml(t, content)
    t.strictSame(values, {
      batchSize: 8,
      deviceType: 'gpu',
      deviceIds: [0, 1],
      responseTimeout: 1e7,
    })
    t.strictSame(document.handler, { top: 3 })
    t.strictSame(notes, [])
  }
  const quoted = await readYaml(t, 'handler:\n\u00a0\u00a0label:\u00a0"5\u00a0€"')
  t.strictSame(quoted.document.handler, { label: '5\u00a0€' }, 'a no-break space in quotes stays')
  t.strictSame((await readYaml(t, '# nothing yet\n')).values, {})
})

t.test('each key of model-config.yaml is used or remarked on', async (t) => {
  const { notes } = await readYaml(
    t,
    'batch_size: 4\nthreshold: 0.5\nminWorkers:\nparallelLevel: 2\nparallelType: ""',
  )
  t.match(notes, [
    { level: 'warn', message: /^m.yaml:1: batch_size .* Did you mean batchSize\?/ },
    { level: 'info', message: /^m.yaml:2: threshold .* only the handler sees it/ },
    { level: 'warn', message: /^m.yaml:3: minWorkers is blank/ },
    { level: 'warn', message: /^m.yaml:4: parallelLevel has no effect/ },
  ])
  t.equal(notes.length, 4)
})

t.test('a wrong model-config.yaml names its line', async (t) => {
  const cases = {
    'minWorkers: 1\nbatchSize: four':
      /^m.yaml:2: batchSize must be a whole number, 1 or more, not "four"/,
    'executionProviders: [cudaa, cpu]': /^m.yaml:1: executionProviders must be .* one of cpu, cuda/,
    'a: 1\nhandler:\n\tx: 1': /^m.yaml:3: not a valid model config. Tabs/,
    'handler: {mean: 0}\nhandler: {std: 1}': /^m.yaml:2: .*handler is given twice.* at m.yaml:1/,
    'handler:\n  mean: 0\n  "mean": 1': /^m.yaml:3: .*mean is given twice/,
    'batchSize:4': /with a space after the colon/,
  }
  for (const [content, expected] of Object.entries(cases)) {
    t.match(await readYaml(t, content).catch(explain), expected, content)
  }
  t.throws(
    () => resolve({ yaml: { deviceType: 'gpu', executionProviders: ['cpu'] } }),
    /contradicts/,
  )
})

t.test('a map or an endless numeral in place of a value is rejected by its key', async (t) => {
  for (const line of [
    'deviceType: {toString: 1}',
    'deviceIds: {toString: 1}',
    'executionProviders: [{toString: 1}]',
    `batchSize: "${'1'.repeat(200_000)}x"`,
  ]) {
    await t.rejects(readYaml(t, line), { message: /^m.yaml:1: \w+ must be/ }, line.slice(0, 30))
  }
})
