// The readers of the server's own files, and of the headers and parameters that steer it.
import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import t from 'tap'
import { parseKeyFile } from '../../dist/src/api/access/keys.js'
import { browserCheck } from '../../dist/src/api/access/request-checks.js'
import { readPreferences } from '../../dist/src/api/jobs.js'
import { readParameters } from '../../dist/src/api/torchserve/model-routes.js'
import { formatAddress, listenAddress } from '../../dist/src/base/config/address.js'
import { explain, ServeError } from '../../dist/src/base/core/errors.js'
import { modelKeys } from '../../dist/src/base/core/model-settings.js'
import { RequestMemory } from '../../dist/src/base/core/request-memory.js'
import { readValue } from '../../dist/src/base/core/values.js'
import { readSnapshot } from '../../dist/src/storage/snapshot/read-snapshot.js'
import { FakeClock } from '../support/clock.js'
import { tempFolder } from '../support/files.js'
import { anyJson, damagedText, fuzz } from './file-support.js'

const jsonWords = [...'[]{},:', 'null', '-1', '1e999', '{"toString": 1}']
const secret = 'hunter2-0123456789'

/** `sample` as JSON, damaged as text or with any value in place of one of its own. */
function damagedJson(sample) {
  const text = JSON.stringify(sample)
  const swapped = fc.tuple(fc.noBias(fc.nat(40)), anyJson).map(([place, value]) => {
    let seen = 0
    return JSON.stringify(sample, (_, own) => (seen++ === place ? value : own))
  })
  return fc.oneof(damagedText([text], jsonWords), swapped)
}

async function withoutQuotingTheSecret(read) {
  try {
    await read()
  } catch (error) {
    assert.doesNotMatch(explain(error), /hunter2/)
    throw error
  }
}

t.test('a key file', (t) =>
  fuzz(t, {
    runs: 400,
    input: damagedJson({
      inference: [secret, { key: secret, 'expiration time': '2030-01-01T00:00:00Z' }],
      management: secret,
    }),
    codes: ['INVALID_CONFIG'],
    read: (text) => withoutQuotingTheSecret(() => parseKeyFile(text, 'keys.json')),
  }),
)

t.test('a snapshot', (t) => {
  const path = join(tempFolder(t), 'snapshot.json')
  const common = { name: 'm', url: `https://u:${secret}@host/m`, registration: { batchSize: 2 } }
  const change = { workers: { minWorkers: 1, maxWorkers: 2 }, maxBatchDelayMs: 5 }
  const models = [{ ...common, version: '1.0', change, defaultOver: ['0.9'] }]
  const changes = [{ node: '', settings: change, staged: { id: 'c', by: 'r', settings: change } }]
  const versions = [
    { id: 'i', version: '1.0', origin: 'api', state: 'live', source: common, changes },
  ]
  const traffic = { weights: [['1.0', 1]], retired: [] }
  return fuzz(t, {
    runs: 200,
    input: fc.oneof(
      damagedJson({ format: 1, models, workflows: [{ ...common, changes: [['a', change]] }] }),
      damagedJson({ format: 2, records: [{ kind: 'model', name: 'm', versions, traffic }] }),
    ),
    codes: ['INVALID_CONFIG'],
    read(text) {
      writeFileSync(path, text)
      return withoutQuotingTheSecret(() => readSnapshot(path))
    },
  })
})

t.test('an address reads the same once it has been printed', (t) => {
  const type = listenAddress(80, 443)
  return fuzz(t, {
    runs: 400,
    input: damagedText(['https://[::1]:8443/', 'http://a.b:80', 'unix:/a'], [...':/[].', '99999']),
    codes: ['INVALID_CONFIG'],
    read(text) {
      const address = readValue(type, text, 'inference_address', 'test')
      assert.deepEqual(type.parse(formatAddress(address)), address)
    },
  })
})

t.test("a management call's body", (t) =>
  fuzz(t, {
    runs: 400,
    input: fc.oneof(
      damagedJson({ url: 'm.mar', batch_size: 4, synchronous: true }),
      damagedText(["{'url': 'm.mar'}", 'url=m.mar&batch_size=4'], [..."'&=%{"]),
    ),
    codes: ['BAD_REQUEST'],
    async read(text) {
      const raw = { headers: { 'content-type': 'application/x-www-form-urlencoded' } }
      const reservation = new RequestMemory(1e8, 1e8, new FakeClock()).open()
      const exchange = { raw, reservation, query: {}, body: async () => Buffer.from(text) }
      const known = { url: {}, batch_size: {}, synchronous: {} }
      const parameters = await readParameters({ logger: { warn() {} } }, exchange, known)
      parameters.text('url')
      parameters.flag('synchronous', false)
      parameters.read('batch_size', modelKeys.batchSize)
    },
  }),
)

t.test('Prefer, Host and Origin', (t) => {
  const gate = browserCheck({ host: '127.0.0.1', port: 8081 }, {})
  const words = [...':/[]@.#=,;', 'localhost', 'wait', '9']
  return fuzz(t, {
    runs: 400,
    input: fc.record({
      prefer: damagedText(['respond-async, wait=5'], words),
      host: fc.oneof(
        fc.constant('localhost:8081'),
        damagedText(['localhost:8081', '[::1]:1'], words),
      ),
      origin: damagedText(['http://localhost:8081'], words),
    }),
    codes: ['FORBIDDEN'],
    read(headers) {
      assert.ok(readPreferences(headers.prefer).waitMs >= 0)
      const rejection = gate(headers)
      if (rejection !== undefined) throw new ServeError(rejection.code, rejection.message)
    },
  })
})
