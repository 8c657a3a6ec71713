// Models with safetensors weights and no ONNX file. The interop suite compares their results with transformers'.
import { readdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { setFloat16 } from '@petamoriken/float16'
import t from 'tap'
import { toyModel, vocabulary } from '../../handlers/support/text-models.js'
import { readTree, tarGzOf, under } from '../../support/archives.js'
import { bertConfig, bertFiles, bertTensors, safetensors } from '../../support/checkpoints.js'
import { afterShell, anyPorts, oneWorker, runCli, serve } from '../../support/cli.js'
import { tempFolder } from '../../support/files.js'
import { failureOf, setUp } from '../../support/sources.js'
import { hubHost } from '../../support/web-host.js'

const tensors = bertTensors()
const { 'model.safetensors': whole, ...sideFiles } = bertFiles()
const changed = (change) =>
  bertFiles({}, Object.fromEntries(Object.entries(tensors).map(([name, it]) => change(name, it))))
const madeIn = (home) => Object.keys(readTree(home)).filter((it) => !it.includes('v1/models/'))
const conversions = (progress) => progress.filter((it) => it.conversion && it.done).length

function sharded() {
  const shardOf = (at) => `model-0000${(at % 2) + 1}-of-00002.safetensors`
  const entries = Object.entries(tensors)
  const weight_map = Object.fromEntries(entries.map(([name], at) => [name, shardOf(at)]))
  const shards = [0, 1].map((half) => [
    shardOf(half),
    safetensors(Object.fromEntries(entries.filter((_, at) => at % 2 === half))),
  ])
  return {
    ...sideFiles,
    ...Object.fromEntries(shards),
    'model.safetensors.index.json': { weight_map },
  }
}

function toHalves(values) {
  const bits = new Uint16Array(values.length)
  for (const [at, value] of values.entries())
    setFloat16(new DataView(bits.buffer), at * 2, value, true)
  return bits
}

t.test('every way to save the same weights gives the same vectors, with no Python', async (t) => {
  const { 'tokenizer.json': _, ...untokenized } = bertFiles()
  const models = {
    plain: bertFiles(),
    sharded: sharded(),
    halves: changed((name, it) => [name, { ...it, dtype: 'F16', data: toHalves(it.data) }]),
    brain: changed((name, it) => [
      name,
      {
        ...it,
        dtype: 'BF16',
        data: Uint16Array.from(new Uint32Array(it.data.buffer), (n) => n >>> 16),
      },
    ]),
    old: changed((name, it) => [
      `bert.${name.replace('Norm.weight', 'Norm.gamma').replace('Norm.bias', 'Norm.beta')}`,
      it,
    ]),
    vocabulary: { ...untokenized, 'vocab.txt': `\ufeff${vocabulary.join(' \r\n')}\r\n` },
    harmless: bertFiles({ trainer: 'mine', attention_probs_dropout_prob: 0.2, use_alibi: false }),
  }
  const files = Object.assign({}, ...Object.entries(models).map(([name, it]) => under(name, it)))
  const hub = await hubHost(t, { 'org/remote': { task: 'feature-extraction', files: sharded() } })
  const server = await serve(
    t,
    [...Object.keys(models), 'packed.tar.gz', 'hf://org/remote', ...oneWorker],
    {
      files: { ...files, 'packed.tar.gz': tarGzOf(bertFiles()) },
      env: { HF_HOME: 'hf', HF_ENDPOINT: hub.url, PATH: '' },
    },
  )
  const embed = async (name) => (await server.predict(name, 'Good films')).body
  const vector = await embed('plain')
  t.equal(vector.length, 32)
  t.strictNotSame(vector, (await server.predict('plain', 'Bad films')).body)
  for (const name of [...Object.keys(models), 'packed', 'remote'])
    t.strictSame(await embed(name), vector, name)
  t.strictSame(readdirSync(join(server.cwd, 'plain')).sort(), Object.keys(bertFiles()).sort())
})

t.test('a graph is built once for a revision, and then needs no hub', async (t) => {
  const unwanted = { 'pytorch_model.bin': 'x', 'modeling.py': 'x', 'vocab.txt': 'x' }
  const repos = { 'org/m': { task: 'feature-extraction', files: { ...bertFiles(), ...unwanted } } }
  const hub = await hubHost(t, repos)
  const env = { HF_ENDPOINT: hub.url, HF_HOME: tempFolder(t) }
  const first = setUp(t, {}, { env })
  const opened = await Promise.all([first.open('hf://org/m'), first.open('hf://org/m')])
  const { modelFile } = opened[0]
  t.equal(opened[1].modelFile, modelFile, 'two at once agree')
  t.strictSame([...new Set(hub.downloads())].sort(), Object.keys(bertFiles()).sort())
  t.equal(madeIn(env.HF_HOME).length, 2)

  const offline = setUp(t, {}, { env: { ...env, HF_HUB_OFFLINE: '1' } })
  t.equal((await offline.open('hf://org/m')).modelFile, modelFile)
  t.equal(conversions(offline.progress), 0)
  repos['org/m'] = { ...repos['org/m'], files: bertFiles({ layer_norm_eps: 0.5 }) }
  t.not((await first.open('hf://org/m')).modelFile, modelFile)
})

t.test("a folder's graph follows its contents", async (t) => {
  const { open, root, progress } = setUp(t, under('m', bertFiles()))
  const graph = async () => dirname((await open(join(root, 'm'))).modelFile)
  const before = await graph()
  t.strictSame([await graph(), conversions(progress)], [before, 1])
  writeFileSync(join(root, 'm/model.safetensors'), Buffer.from(whole).fill(0, whole.length - 4))
  t.not(await graph(), before)
})

t.test('each fault gets one message that names it, and leaves no graph', async (t) => {
  const without = (files, name) =>
    Object.fromEntries(Object.entries(files).filter(([it]) => it !== name))
  const weights = (bytes) => ({ ...sideFiles, 'model.safetensors': bytes })
  const lost = 'encoder.layer.0.output.dense.bias'
  const llama = { architectures: ['LlamaForCausalLM'], model_type: 'llama' }
  const faults = [
    [weights(whole.subarray(0, -1)), /^model.safetensors is truncated: it has \d+ bytes/],
    [weights(whole.subarray(0, 100)), /is truncated/],
    [weights(''), /is truncated/],
    [weights('version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n'), /Git LFS/],
    [weights(Buffer.from(whole).fill(34, 9, 12)), /has a damaged table/],
    [bertFiles({}, without(tensors, lost)), `The weights have no tensor ${lost}`],
    [bertFiles({ vocab_size: 12 }, tensors), /word_embeddings.weight is \[11, 32\].* \[12, 32\]/],
    [changed((name, it) => [name, { ...it, dtype: 'I32' }]), /holds .* as I32/],
    [without(sharded(), 'model-00002-of-00002.safetensors'), /00002.safetensors is missing/],
    [
      { ...sideFiles, 'model.safetensors.index.json': { weight_map: { a: '../x.safetensors' } } },
      /does not list safetensors files of its own folder/,
    ],
    [bertFiles({ num_attention_heads: 5 }), /5 attention heads/],
    ...Object.entries({
      position_embedding_type: 'relative_key',
      hidden_act: 'laplace',
      is_decoder: true,
      pruned_heads: { 0: [1] },
      quantization_config: { bits: 4 },
      attn_logit_softcapping: 30,
      layer_norm_eps: 'small',
    }).map(([key, value]) => [bertFiles({ [key]: value }), `config.json: ${key} `]),
    [
      bertFiles({ ...llama, layer_norm_eps: null, rope_scaling: { type: 'longrope' } }),
      /rope_scaling: type /,
    ],
    [bertFiles({ ...llama, partial_rotary_factor: 0.5 }), /partial_rotary_factor/],
    [bertFiles({ auto_map: { AutoModel: 'mine.Model' } }), /code of its own .* never run/],
    [{ ...sideFiles, 'pytorch_model.bin': 'x' }, /only pickled weights.*allow_pickled_weights/],
  ]
  const repos = faults.map(([files], at) => [`org/m${at}`, { task: 'feature-extraction', files }])
  const hub = await hubHost(t, Object.fromEntries(repos))
  const folders = Object.assign({}, ...faults.map(([files], at) => under(`m${at}`, files)))
  const { open, root } = setUp(t, { ...folders, 'hf/.keep': '' }, { env: { HF_ENDPOINT: hub.url } })
  for (const [at, [, wanted]] of faults.entries()) {
    for (const source of [join(root, `m${at}`), `hf://org/m${at}`]) {
      const { code, message, detail } = await failureOf(open(source))
      t.match([code, `${message}. ${detail}`], ['INVALID_MODEL', wanted], `${wanted}`)
    }
  }
  t.strictSame(madeIn(join(root, 'hf')), ['.keep'])
  t.notOk(hub.downloads().includes('pytorch_model.bin'))
})

t.test('a full disk says so, and leaves no graph', async (t) => {
  const files = { ...under('m', bertFiles({ vocab_size: 40_000 })), 'hf/.keep': '' }
  const cwd = tempFolder(t, files)
  const options = { cwd, env: { HF_HOME: 'hf' }, command: afterShell('ulimit -f 4096') }
  const { code, stderr } = await runCli(['serve', 'm', ...anyPorts], options)
  t.equal(code, 1)
  t.match(stderr, /^error: .*There is no room for the model's ONNX graph.* set HF_HOME .*\n$/)
  t.strictSame(madeIn(join(cwd, 'hf')), ['.keep'])
})

t.test('another architecture says what to install, before its weights are fetched', async (t) => {
  const config = { ...bertConfig, architectures: ['AlbertModel'], model_type: 'albert' }
  const hub = await hubHost(t, {
    'org/m': { task: 'feature-extraction', files: bertFiles(config) },
  })
  const cwd = tempFolder(t)
  const start = (env) =>
    runCli(['serve', 'hf://org/m', ...anyPorts], {
      cwd,
      env: { HF_ENDPOINT: hub.url, HF_HOME: 'hf', ...env },
    })
  const install = 'python3 -m pip install "optimum-onnx\\[onnxruntime\\]"'
  t.match(
    (await start({ PATH: '' })).stderr,
    new RegExp(`AlbertModel.*Install Python 3.*${install}`),
  )
  t.match((await start({ PYTHONNOUSERSITE: '1' })).stderr, new RegExp(`lacks optimum.*${install}`))
  t.notOk(hub.downloads().includes('model.safetensors'))
})

t.test('a Python handler is left to load the weights itself', async (t) => {
  const { open, root } = setUp(t, under('m', bertFiles()))
  t.equal(
    (await open(join(root, 'm'), { hasHandler: true, handler: 'mine.py' })).modelFile,
    undefined,
  )
})

t.test('a config.json among the extra files is the one that is built', async (t) => {
  const files = {
    ...under('refused', bertFiles({ hidden_act: 'laplace' })),
    ...under('relu', bertFiles({ hidden_act: 'relu' })),
  }
  const { open, root } = setUp(t, files)
  const extraFiles = [join(root, 'relu/config.json')]
  const { modelFile } = await open(join(root, 'refused'), { extraFiles })
  t.equal(modelFile, (await open(join(root, 'relu'))).modelFile)
})

t.test("embeddings never come from a head's logits", async (t) => {
  const exported = { 'model.onnx': toyModel(['logits']) }
  const masked = { ...bertFiles({ architectures: ['BertForMaskedLM'] }), ...exported }
  const hub = await hubHost(t, { 'org/m': { task: 'fill-mask', files: masked } })
  const cwd = tempFolder(t, {
    ...under('m', masked),
    ...under('alone', { ...sideFiles, ...exported }),
  })
  const options = { cwd, env: { HF_HOME: 'hf', HF_ENDPOINT: hub.url } }
  const flags = ['--handler', 'text_embedding', ...oneWorker]
  for (const source of ['m', 'hf://org/m']) {
    const server = await serve(t, [source, ...flags], options)
    t.equal((await server.predict('m', 'good')).body.length, 32, source)
    await server.stop()
  }
  const { stderr } = await runCli(['serve', 'alone', ...flags, ...anyPorts], options)
  t.match(stderr, 'only the logits of its head')
})

t.test('a pair has token types only where transformers sends them', async (t) => {
  const head = { shape: [1, 32], data: tensors['embeddings.LayerNorm.bias'].data }
  const withHead = {
    ...tensors,
    'pooler.dense.weight': tensors['encoder.layer.0.attention.self.key.weight'],
    'pooler.dense.bias': tensors['embeddings.LayerNorm.bias'],
    'classifier.weight': head,
    'classifier.bias': { shape: [1], data: Float32Array.of(0) },
  }
  const scoreWith = async (tokenizer) => {
    // With no class in its config, the handler says which head it has.
    const files = {
      ...bertFiles({ architectures: null }, withHead),
      'tokenizer_config.json': tokenizer,
    }
    const server = await serve(t, ['m', '--handler', 'cross_encoder', ...oneWorker], {
      files: under('m', files),
      env: { HF_HOME: 'hf' },
    })
    return (await server.predict('m', { text: 'good', text_pair: 'bad films' })).body
  }
  const typed = await scoreWith({ tokenizer_class: 'BertTokenizer' })
  const untyped = await scoreWith({ model_input_names: ['input_ids', 'attention_mask'] })
  t.ok(Math.abs(typed - untyped) > 1e-5, 'types change the score', { typed, untyped })
  t.equal(await scoreWith({ tokenizer_class: 'TokenizersBackend' }), untyped)
})
