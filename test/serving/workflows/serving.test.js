import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import sharp from 'sharp'
import t from 'tap'
import { encodeModel } from '../../../dist/src/artifacts/onnx/encode.js'
import { serve } from '../../support/cli.js'
import { metricValue, openApi, until } from '../../support/control.js'
import { modelFolder, projectRoot } from '../../support/files.js'
import { affine, identity } from '../../support/graphs.js'
import {
  handlerTools,
  notes,
  release,
  untilNoted,
  workflowFolder,
} from '../../support/workflows.js'

const difference = encodeModel({
  inputs: [
    ['left', 'float32', ['N', 4]],
    ['right', 'float32', ['N', 4]],
  ],
  outputs: [['d', 'float32', ['N', 4]]],
  nodes: [['Sub', ['left', 'right'], ['d']]],
})

const files = {
  'twice.onnx': affine(),
  'tenfold.onnx': affine({ scale: 10 }),
  'long.onnx': identity('int64'),
  'difference.onnx': difference,
  ...workflowFolder(
    'lone',
    'models: {max-batch-delay: 10000000, timeout-ms: 3000000, a: {url: twice.onnx}}\ndag: {a: []}',
  ),
  ...workflowFolder(
    'rows',
    'models: {each: {url: twice.onnx, map: split}}\ndag: {split: [each], each: [kinds]}',
    `export const split = ({ body }) => body
     export const kinds = ({ body }) => body.map(({ tensors }) => tensors.y.data.constructor.name)`,
  ),
  ...workflowFolder(
    'deep',
    'models: {retry-attempts: 0}\ndag: {split: [each], each: [count]}\nnodes: {each: {map: split}}',
    `const nested = (depth) => JSON.parse('['.repeat(depth) + ']'.repeat(depth))
     export const split = ({ body }) => [...Array(50).fill(1), nested(body.depth)]
     export const each = async ({ body }) => body, count = ({ body }) => body.length`,
  ),
  ...modelFolder('reloads', {
    handler: `${handlerTools} export default {
      async initialize() { if (note('loading') > 1) await delay(2500) },
      handle: ([{ body }]) => (note('reload ' + body) === 1 ? process.exit(1) : ['fine']),
    }`,
  }),
  ...workflowFolder('reloading', 'models: {m: {url: reloads, timeout-ms: 1000}}\ndag: {m: []}'),
  ...modelFolder('recogniser', {
    handler: `${handlerTools} export default { handle: (requests) => requests.map(({ body, fields }) =>
      body === 'bad' ? refusal(422, 'unreadable') : body.toUpperCase() + '/' + requests.length + (fields.language ?? '')) }`,
  }),
  ...workflowFolder(
    'chain',
    'models: {a: {url: twice.onnx}, b: {url: tenfold.onnx, batch-size: 3, max-batch-delay: 600000}}\ndag: {a: [b]}',
  ),
  ...workflowFolder(
    'diamond',
    'models: {left: {url: tenfold.onnx}, right: {url: twice.onnx}, minus: {url: difference.onnx}}\ndag: {pre: [left, right], left: [minus], right: [minus], minus: [tensors, lists]}',
    `export const pre = ({ body }) => ({ x: { type: 'float32', data: Float32Array.from(body), dims: [1, 4] } })
     export const tensors = ({ body }) => [body.tensors.d.data.constructor.name, body.tensors.d.dims]
     export const lists = ({ body }) => body`,
  ),
  ...workflowFolder(
    'digits',
    'models: {a: {url: long.onnx}, b: {url: long.onnx}}\ndag: {a: [pass], pass: [b]}',
    'export const pass = ({ body }) => body',
  ),
  ...workflowFolder(
    'misfit',
    'models: {retry-attempts: 0, a: {url: twice.onnx}, b: {url: difference.onnx}}\ndag: {a: [b]}',
  ),
  ...workflowFolder(
    'edges',
    'dag: {make: [look, text, bytes, streams], streams: [whole]}',
    `import { isMainThread } from 'node:worker_threads'
     export const make = () => ({ large: Buffer.alloc(20e6, 7), big: 2n ** 70n })
     export const look = ({ body, headers, id }) => [Buffer.isBuffer(body.large), body.large.length, String(body.big), headers['x-mine'], id, isMainThread]
     export const text = () => 'a "b"'
     export const bytes = () => Buffer.of(1, 2, 3)
     export async function* streams() { yield 'one '; yield 'two' }
     export const whole = ({ body }) => body`,
  ),
  ...workflowFolder(
    'ocr',
    'models: {recognise: {url: recogniser, batch-size: 3, max-batch-delay: 600000, map: detect.boxes}}\ndag: {detect: [recognise]}',
    'export const detect = ({ body }) => ({ boxes: body.boxes })',
  ),
  ...workflowFolder(
    'many',
    'dag: {list: [square, offset], offset: [square], square: [sum]}\nnodes: {square: {map: list}}',
    `export const list = ({ body }) => Array.from({ length: body.count }, (_, i) => i)
     export const offset = () => 1
     export const square = ({ body, fields }) => body * body + fields.offset
     export const sum = ({ body }) => [body.length, body.every((value, i) => value === i * i + 1)]`,
  ),
  ...workflowFolder(
    'choice',
    `dag: {classify: [cat, dog, fallback], cat: [breed], breed: [merge], dog: [merge], fallback: [merge]}
nodes:
  cat: {when: classify.label == "cat"}
  dog: {when: classify.score >= 0.5}
  fallback: {when: not classify.label, otherwise: {used: false}}`,
    `export const classify = ({ body }) => body
     export const cat = () => 'cat', breed = ({ body }) => 'tabby ' + body, dog = () => 'dog', fallback = () => 'unknown'
     export const merge = ({ fields }) => fields`,
  ),
  ...workflowFolder(
    'scored',
    'models: {m: {url: twice.onnx}}\ndag: {m: [next]}\nnodes: {next: {when: "m.outputs.score[0][0] > 0"}}',
    'export const next = () => 1',
  ),
  ...workflowFolder(
    'faults',
    'models: {retry-attempts: 2}\ndag: {first: [check, slow], check: [last], slow: [afterSlow]}\nnodes: {check: {timeout-ms: 1500}}',
    `export const first = ({ body }) => body
     export async function check({ body }) {
       const tries = note('check ' + body)
       if (body === 'refuse') throw refusal(422, 'no face')
       if (body === 'broken' || (body === 'flaky' && tries < 3)) throw new Error('db: connect: refused')
       if (body === 'crash' && tries === 1) process.exit(1)
       while (body === 'hang' && tries === 1);
       return tries
     }
     export const last = ({ body }) => body
     export async function slow({ body }) { if (body === 'refuse') await gate('slow'); return body }
     export const afterSlow = ({ body }) => note('afterSlow ' + body)`,
  ),
  ...workflowFolder(
    'left',
    'dag: {a: [b]}',
    `export async function a({ body }) { note('a ' + body); await gate('a'); return body }
    export const b = ({ body }) => note('b ' + body)`,
  ),
}
const names = Object.keys(files)
  .filter((name) => name.endsWith('workflow.yaml'))
  .map((name) => name.split('/')[0])
const shipped = join(projectRoot, 'workflow-store/read_number')
const server = await serve(t, [...openApi, '--set', `load_workflows=${[...names, shipped]}`], {
  files,
})
const timingOf = ({ headers }) => headers.get('server-timing').replace(/;dur=[\d.]+/g, '')

t.test('ONNX models chain with no code, and batch across runs', async (t) => {
  const bodies = [
    { inputs: { x: [[1, 1, 1, 1]] } },
    {
      inputs: [
        [2, 2, 2, 2],
        [0, 0, 0, 0],
      ],
    },
    { instances: [[3, 3, 3, 3]] },
  ]
  const responses = await Promise.all(bodies.map((body) => server.run('chain', body)))
  t.strictSame(
    responses.map(({ body }) => body),
    [
      { outputs: { y: [[31, 31, 31, 31]] } },
      {
        outputs: {
          y: [
            [51, 51, 51, 51],
            [11, 11, 11, 11],
          ],
        },
      },
      { predictions: [[71, 71, 71, 71]] },
    ],
  )
  const scrape = await server.scrape()
  t.strictSame(
    ['sum', 'count'].map((part) =>
      metricValue(scrape, `ortserve_batch_size_${part}`, { model_name: 'chain__b' }),
    ),
    [3, 1],
  )
  t.equal(
    metricValue(scrape, 'ts_inference_requests_total', {
      model_name: 'chain__b',
      model_version: 'default',
    }),
    0,
  )
  t.match((await server.run('chain', { inputs: [[1]] })).body, {
    code: 400,
    message: /expected \[N, 4\]/,
    detail: /node a/,
  })
})

t.test("a join takes its parents' outputs, and a function gets tensors or lists", async (t) => {
  t.strictSame((await server.run('diamond', [1, 2, 3, 4])).body, {
    tensors: ['Float32Array', [1, 4]],
    lists: { outputs: { d: [[8, 16, 24, 32]] } },
  })
  t.equal(
    (await server.run('digits', '{"inputs": [[9007199254740993]]}')).text,
    '{"outputs":{"y":[[9007199254740993]]}}',
  )
  t.match((await server.run('misfit', { inputs: [[1, 2, 3, 4]] })).body, {
    code: 500,
    message: 'Error executing b',
    detail: /one value for left .* gave a\.y/,
  })
})

t.test('edges carry values as they are, beyond the HTTP limits', async (t) => {
  const { body } = await server.run('edges', '', {
    headers: { 'x-mine': 'yes', 'x-request-id': 'r' },
  })
  t.strictSame(body, {
    look: [true, 20e6, String(2n ** 70n), 'yes', 'r:look:1', false],
    text: 'a "b"',
    bytes: 'AQID',
    whole: 'one two',
  })
})

t.test('a node maps over a list, batched and in order, and an empty list skips it', async (t) => {
  t.strictSame((await server.run('ocr', { boxes: ['c', 'a', 'b'] })).body, ['C/3', 'A/3', 'B/3'])
  const blank = await server.run('ocr', { boxes: [] })
  t.strictSame([blank.status, blank.body], [200, []])
  t.match(timingOf(blank), /recognise;desc="skipped attempts=0"/)
  t.match((await server.run('ocr', { boxes: ['a', 'bad', 'c'] })).body, {
    code: 422,
    message: 'unreadable',
  })
  t.match((await server.run('ocr', { boxes: 'abc' })).body, {
    code: 500,
    detail: /map: detect.boxes is a string, not a list/,
  })
  t.strictSame(
    (await server.run('many', { count: 3000 })).body,
    [3000, true],
    'a list may be longer than the queue',
  )
})

t.test('a condition skips a node, and what hangs on it alone', async (t) => {
  const cases = [
    [
      { label: 'cat', score: 0 },
      { breed: 'tabby cat', fallback: { used: false } },
    ],
    [
      { label: 'dog', score: 0.5 },
      { dog: 'dog', fallback: { used: false } },
    ],
    [{ label: '', score: 0 }, { fallback: 'unknown' }],
  ]
  for (const [body, expected] of cases)
    t.strictSame((await server.run('choice', body)).body, expected)
  t.equal(
    metricValue(await server.scrape(), 'ortserve_node_skips_total', {
      workflow_name: 'choice',
      node: 'breed',
    }),
    2,
  )
  t.match((await server.run('choice', { lable: 'cat', score: 0 })).body, {
    code: 500,
    detail: 'when: classify.label leads nowhere: there is no "label" in {lable, score}.',
  })
  t.match((await server.run('scored', { inputs: [[1, 2, 3, 4]] })).body, {
    code: 500,
    detail: 'when: m.outputs.score[0][0] leads nowhere: there is no "score" in {y}.',
  })
})

t.test("a node's 4xx reaches the client, is not retried, and cancels the rest", async (t) => {
  const { body } = await server.run('faults', 'refuse', { headers: { 'x-request-id': 'r9' } })
  t.strictSame(body, {
    code: 422,
    type: 'InternalServerException',
    message: 'no face',
    detail: 'In node check of request r9.',
  })
  release(server, 'slow')
  await server.run('faults', 'fine')
  t.strictSame(
    notes(server).filter((line) => line.endsWith('refuse')),
    ['check refuse'],
  )
})

t.test('other failures are retried, and the last names the node and keeps its cause', async (t) => {
  const flaky = await server.run('faults', 'flaky')
  t.equal(flaky.body.last, 3)
  t.match(
    timingOf(flaky),
    /^total, first;desc="succeeded attempts=1", check;desc="succeeded attempts=3"/,
  )

  const broken = await server.run('faults', 'broken', { headers: { 'x-request-id': 'r7' } })
  t.strictSame(broken.body, {
    code: 500,
    type: 'InternalServerException',
    message: 'Error executing check',
    detail:
      'In node check of request r7, after 3 attempts: Prediction failed: db: connect: refused',
  })
  t.match(await server.logged(({ requestId, attempt }) => requestId === 'r7' && attempt === 3), {
    level: 'warn',
    workflow: 'faults',
    node: 'check',
  })
  t.match(await server.logged(({ requestId, status }) => requestId === 'r7' && status), {
    status: 500,
    nodes: /check;dur=[\d.]+;desc="failed attempts=3"/,
  })

  const scrape = await server.scrape()
  const ofCheck = (name) =>
    metricValue(scrape, `ortserve_node_${name}`, { workflow_name: 'faults', node: 'check' })
  t.strictSame(['attempts_total', 'errors_total', 'duration_seconds_count'].map(ofCheck), [8, 6, 4])
  t.strictSame(
    ['ok', 'invalid', 'failed'].map((outcome) =>
      metricValue(scrape, 'ortserve_workflow_runs_total', { workflow_name: 'faults', outcome }),
    ),
    [2, 1, 1],
  )
})

t.test('an attempt whose worker dies or hangs is repeated on a new one', async (t) => {
  for (const body of ['crash', 'hang'])
    t.equal((await server.run('faults', body)).body.last, 2, body)
})

t.test("a spec's huge delay holds nothing up while it sets no batch size", async (t) => {
  t.equal((await server.run('lone', { inputs: [[1, 1, 1, 1]] })).status, 200)
})

t.test(
  'mapped results stay tensors, and a value too deep to pass on fails its run alone',
  async (t) => {
    t.strictSame(
      (
        await server.run('rows', [
          [1, 2, 3, 4],
          [5, 6, 7, 8],
        ])
      ).body,
      ['Float32Array', 'Float32Array'],
    )
    for (const depth of [1000, 2000, 3000, 5000, 20_000])
      t.match(`${(await server.run('deep', { depth })).status}`, /^[25]00$/)
    t.equal((await server.run('deep', { depth: 1 })).body, 51)
  },
)

t.test("a worker's reload does not count against the timeout", async (t) => {
  t.equal((await server.run('reloading', 'once')).text, 'fine')
})

t.test('a run whose client has left goes no further', async (t) => {
  const leaving = new AbortController()
  const left = server.run('left', 'gone', { signal: leaving.signal }).catch(() => {})
  await untilNoted(server, 'a gone')
  leaving.abort()
  await Promise.all([
    left,
    until(async () => (await server.manage('GET', '/workflows/left')).body[0].pendingRuns === 0),
  ])
  release(server, 'a')
  await server.run('left', 'stays')
  t.strictSame(
    notes(server).filter((line) => /^b /.test(line)),
    ['b stays'],
  )
})

t.test('the shipped workflow reads a number, and a blank page', async (t) => {
  const sample = readFileSync(join(shipped, 'sample.png'))
  t.match((await server.run('read_number', sample)).body, { number: '4096', digits: { length: 4 } })
  t.match(
    (await server.run('read_number', await sharp(sample).resize(900).jpeg().toBuffer())).body,
    { number: '4096' },
  )
  const blank = await server.run('read_number', await sharp(sample).linear(0, 255).toBuffer())
  t.strictSame(blank.body, { number: '', digits: [] })
  t.match(timingOf(blank), /wide;desc="skipped/)
  t.equal((await server.run('read_number', 'not an image')).status, 400)
})
