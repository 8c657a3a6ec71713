import { setTimeout as delay } from 'node:timers/promises'
import fc from 'fast-check'
import t from 'tap'
import { scaled } from '../../support/search.js'
import { asLines, jsonLines, mockServer, workspace } from './support.js'

t.test('wherever it is killed, each record ends up once and in its place', async (t) => {
  const record = fc.record({ isBad: fc.nat(5).map((n) => n === 0), delayMs: fc.nat(4) })
  const property = fc.asyncProperty(
    fc.array(fc.array(record, { minLength: 20, maxLength: 60 }), { minLength: 2, maxLength: 3 }),
    fc.array(fc.integer({ min: 4, max: 24 }), { minLength: 2, maxLength: 2 }),
    fc.integer({ min: 1, max: 4 }),
    fc.integer({ min: 1, max: 3 }),
    async (files, lives, concurrency, group) => {
      const inputs = files.map((records, file) =>
        records.map(
          ({ isBad, delayMs }, line) => `${delayMs} ${file}.${line} ${isBad ? 'bad' : 'ok'}`,
        ),
      )
      let [running, requestsLeft] = []
      const { url } = await mockServer(t, async (body) => {
        if (--requestsLeft === 0) running.child.kill('SIGKILL')
        await delay(Number(body[0]))
        return body.includes('bad') ? { status: 400, body: 'No' } : body
      })
      const { start, outputs } = workspace(t, { ...inputs.map(asLines) })
      const flags = ['--concurrency', `${concurrency}`, '--records-per-request', `${group}`]
      for (requestsLeft of [...lives, -1]) {
        running = start(url, '--split', 'line', ...flags)
        await running.ended
      }

      const { 'failed-records.jsonl': report, ...answers } = outputs()
      const expected = (line) => (line.endsWith('bad') ? '{"error":"No","status":400}' : line)
      const wanted = inputs.map((lines, file) => [`${file}.out`, asLines(lines.map(expected))])
      t.strictSame(answers, Object.fromEntries(wanted))
      t.strictSame(
        jsonLines(report).map(({ file, line }) => inputs[file][line - 1]),
        inputs.flat().filter((line) => line.endsWith('bad')),
      )
    },
  )
  await fc.assert(property, { seed: 11, numRuns: scaled(1) })
})
