import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import t from 'tap'
import { readTritonConfig } from '../../../dist/src/base/config/triton-config.js'
import { tarGzOf, under } from '../../support/archives.js'
import { tempFolder } from '../../support/files.js'
import { archiveFiles, doubler, doublerData, failureOf, setUp } from '../../support/sources.js'

const onnx = doubler()
const versions = { '1/model.onnx': onnx, '2/model.onnx': onnx, '10/model.onnx': onnx }
const withConfig = (name, config, files = versions) =>
  under(`store/${name}`, { 'config.pbtxt': config, ...files })
const said = async (promise) => Object.values(await failureOf(promise)).join(' ')

t.test('finds the name, the version and the file', async (t) => {
  const { open, root, logs } = setUp(t, {
    ...under('store/plain', { ...versions, '011/model.onnx': onnx, 'old/model.onnx': onnx }),
    ...withConfig('renamed', Buffer.from('\ufeffname: "other"\r\n', 'utf16le')),
    ...withConfig('file', 'default_model_filename: "net.onnx"', { '1/net.onnx': onnx }),
    ...under('store/split/3/model.onnx', { 'model.onnx': doubler('w.bin'), 'w.bin': doublerData }),
    'store/lone/inner/4/model.onnx': onnx,
    'store/wrapped.tar.gz': tarGzOf(under('inner', versions)),
    'store/flat.tar.gz': tarGzOf(versions),
    'store/7/model.onnx': onnx,
    ...under('store/unpacked/1', archiveFiles()),
    ...withConfig('unversioned', '', { 'model.onnx': onnx }),
    'store/plain/model-config.yaml': '',
    'labels.json': '{}',
  })
  for (const [source, name, version, modelFile = `${version}/model.onnx`] of [
    ['plain', 'plain', '10'],
    ['plain/2/', 'plain', '2'],
    ['renamed', 'other', '10'],
    ['renamed/1', 'other', '1'],
    ['file', 'file', '1', '1/net.onnx'],
    ['split', 'split', '3', '3/model.onnx/model.onnx'],
    ['lone', 'inner', '4'],
    ['wrapped.tar.gz', 'inner', '10'],
    ['flat.tar.gz', 'flat', '10'],
  ]) {
    const found = await open(source)
    t.hasStrict(found, { name, version, handler: 'tensor', otherVersions: undefined }, source)
    t.ok(found.modelFile.endsWith(modelFile))
  }
  t.hasStrict(await open('7'), { name: '7', version: '1.0' })
  t.hasStrict(await open('unpacked'), { name: 'doubler', version: '2.0' })
  t.strictSame(logs, [])
  t.match((await failureOf(open('unversioned'))).message, 'config.pbtxt, but no version folder')

  const staged = await open('plain', { extraFiles: [join(root, 'labels.json')] })
  t.ok(existsSync(join(staged.directory, 'labels.json')) && existsSync(staged.modelFile))
  t.equal(staged.configFile, join(root, 'store/plain/model-config.yaml'))
})

t.test('version_policy names the other versions', async (t) => {
  const all = 'version_policy { all {} }'
  const { open, root, logs } = setUp(t, {
    ...withConfig('all', all),
    ...withConfig('latest', 'version_policy: { latest: { num_versions: 2 } }'),
    ...withConfig('specific', 'version_policy { specific { versions: [1, 2] } }'),
    'store/packed.tgz': tarGzOf({ ...versions, 'config.pbtxt': all }),
  })
  const url = pathToFileURL(join(root, 'store/all')).href
  for (const [source, version, others] of [
    ['all/', '10', ['all/2', 'all/1']],
    [url, '10', [`${url}/2`, `${url}/1`]],
    ['all/2', '2', undefined],
    ['latest', '10', ['latest/2']],
    ['specific', '2', ['specific/1']],
    ['packed.tgz', '10', undefined],
  ]) {
    const found = await open(source)
    t.strictSame([found.version, found.otherVersions], [version, others], source)
  }
  t.match(logs, [/Only version 10 of packed\.tgz is served\. For 2, 1, .* unpack it/])
})

t.test('rejects what would not answer as it does in Triton', async (t) => {
  const cases = [
    ['\nsequence_batching { }', /pbtxt:2: sequence_batching is not supported .*sequenceBatching/],
    ['platform: "ensemble" ensemble_scheduling { }', /ensemble_scheduling .* workflow/, {}],
    ['backend: "python"', /only ONNX models .* Python handler/, { '1/model.py': '' }],
    ['platform: "tensorrt_plan"', /Export the model/],
    ['backend: "onnx"', /Write backend: "onnxruntime"/],
    ['output { name: "y" dims: 1 reshape { shape: [] } }', /reshape of y .* see \[\] .* \[1\]/],
    ['input { allow_ragged_batch: true }', /allow_ragged_batch is not supported/],
    ['default_model_filename: "../2/model.onnx"', /inside the version folder/],
    ['version_policy { specific { versions: 3 } }', /version 3, which has no folder .* 10, 2, 1/],
    ['version_policy { all {} latest {} }', /several policies/],
    ['name: "a', /config\.pbtxt:1: not valid/],
    ['version https://git-lfs.github.com/spec/v1', /git lfs pull/],
    ['', /no version folder/, {}],
    ['', /Version 2 .* has no model\.onnx .*"a\.onnx"/, { '1/model.onnx': onnx, '2/a.onnx': onnx }],
  ]
  const { open, register, root } = setUp(
    t,
    Object.assign(
      withConfig('harmless', 'input { dims: [4] reshape { shape: [4] } }'),
      ...cases.map(([config, , files], index) => withConfig(`m${index}`, config, files)),
      ...['a', 'b'].map((name) => withConfig(`repo/${name}`, '')),
    ),
  )
  for (const [index, [, fault]] of cases.entries()) t.match(await said(open(`m${index}`)), fault)
  await t.resolves(open('harmless'))
  const repo = join(root, 'store/repo')
  t.match(await said(open(repo)), `"ortserve serve --model-store ${repo} --models all"`)
  t.match(await said(register('repo')), /repository, with the models a, b Register each/)
})

const read = (t, text) =>
  readTritonConfig(join(tempFolder(t, { 'config.pbtxt': text }), 'config.pbtxt'))
const tensors = 'input { name: "x" } output { name: "y" }'

t.test("gives the config's settings their names here", async (t) => {
  const batch = (batchSize, maxBatchRows, maxBatchDelay) => ({
    batchSize,
    maxBatchRows,
    maxBatchDelay,
  })
  const queue = (policy) => `dynamic_batching { default_queue_policy { ${policy} } }`
  const threads = (count) =>
    `parameters { key: "intra_op_thread_count" value { string_value: "${count}" } }`
  for (const [text, values] of [
    ['', {}],
    [tensors, { joinRequests: 'never' }],
    ['max_batch_size: 0', { joinRequests: 'never' }],
    ['max_batch_size: 8', batch(8, 8, 0)],
    [`max_batch_size: 8 ${tensors}`, { batchSize: 1, maxBatchDelay: 0 }],
    [
      `max_batch_size: 8 ${tensors} dynamic_batching { max_queue_delay_microseconds: 250 }`,
      batch(8, 8, 0.25),
    ],
    ['max_batch_size: 8 dynamic_batching { preferred_batch_size: [4, 2] }', batch(4, 8, 0)],
    [
      queue('max_queue_size: 5 default_timeout_microseconds: 7000'),
      { maxBatchDelay: 0, jobQueueSize: 5, clientTimeoutInMills: 7 },
    ],
    [queue('timeout_action: DELAY default_timeout_microseconds: 7000'), { maxBatchDelay: 0 }],
    ['instance_group [{ count: 2 }, { }]', { minWorkers: 3 }],
    ['instance_group { kind: KIND_CPU }', { deviceType: 'cpu' }],
    [
      'instance_group { kind: KIND_GPU count: 2 gpus: [1, 3] }',
      { minWorkers: 4, deviceType: 'gpu', deviceIds: [1, 3] },
    ],
    [
      'instance_group [{ kind: KIND_GPU count: 2 }, { kind: KIND_CPU count: 5 }]',
      { minWorkers: 2, deviceType: 'gpu' },
    ],
    ['instance_group { gpus: 2 }', { executionProviders: ['cuda', 'cpu'], deviceIds: [2] }],
    [threads(3), { threadsPerWorker: 3 }],
    [threads(0), {}],
  ]) {
    t.strictSame((await read(t, text)).values, values, text)
  }
  t.match(await said(read(t, threads('many'))), /:1: intra_op_thread_count must be a whole number/)
  t.match(await said(read(t, 'instance_group { kind: KIND_CUP }')), /one of .* not KIND_CUP/)
  t.match(await said(read(t, 'instance_group { count: 5000 }')), /count .* from 0 to 1024/)
})

t.test('says which keys do nothing', async (t) => {
  const { notes } = await read(
    t,
    `output [{ label_filename: "a.txt" }, { label_filename: "b.txt" }]
    dynamic_batching { preserve_ordering: true }
    parameters [{ key: "inter_op_thread_count" }]`,
  )
  t.equal(notes.length, 1)
  for (const [text, message] of [
    [
      'dynamic_batching { max_queue_delay_microsecond: 5 }',
      /:1: .* mean max_queue_delay_microseconds\?/,
    ],
    ['parameters { key: "intra_op_threads_count" }', /:1: .* mean intra_op_thread_count\?/],
  ]) {
    t.match(await said(read(t, text)), message)
  }
  t.match(notes, [
    {
      level: 'info',
      message:
        ': output.label_filename, dynamic_batching.preserve_ordering, parameters.inter_op_thread_count.',
    },
  ])
})
