import { chmodSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { planPythonDevices } from '../../../dist/src/serving/models/devices.js'
import { checkPython } from '../../../dist/src/serving/workers/python-interpreter.js'
import { zipOf } from '../../support/archives.js'
import { anyPorts, runCli, serve } from '../../support/cli.js'
import { dedent, modelFolder, tempFolder, writeFiles } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { barePython, servePython, withRequirements } from './support.js'

const answering = (text) => `def handle(data, context): return [${text}]`
const named = (handler, files) => ({ handler, files })

const server = await servePython(t)

t.test('the entry point is found as TorchServe finds it', async (t) => {
  const aClass = dedent(`
    from collections import OrderedDict
    from ts.handler_utils.timer import timed
    from ts.utils.util import load_label_mapping, map_class_to_label
    class Mine:
        def initialize(self, context):
            self.context = context
            self.labels = load_label_mapping('index_to_name.json')
        @timed
        def handle(self, data, context):
            return [str(map_class_to_label([[0.5]], self.labels))]`)
  const labels = { 'index_to_name.json': { 0: ['n01', 'cat'] } }
  const working = {
    class: [named('m.py', { 'm.py': aClass, ...labels }), "[{'cat': 0.5}]"],
    both: [named('m', { 'm.py': `${aClass}\n${answering('"function"')}` }), 'function'],
    chosen: [
      named('some/dir/m.py:other', { 'm.py': 'other = lambda data, _: ["other"]' }),
      'other',
    ],
    dotted: [
      named('lib.m', { 'lib/__init__.py': '', 'lib/m.py': answering('"dotted"') }),
      'dotted',
    ],
    own: [named('image_classifier', { 'image_classifier.py': answering('"own"') }), 'own'],
    onnx: [
      { python: answering('"two"'), files: { 'a.onnx': affine(), 'b.onnx': affine() } },
      'two',
    ],
    saved: [{ python: `\ufeff${answering('"é"')}\r\n` }, 'é'],
  }
  for (const [name, [model, text]] of Object.entries(working)) {
    t.equal((await server.add(name, model)).status, 200, name)
    t.equal((await server.predict(name, '')).text, text)
  }

  const eager = modelFolder('', { name: 'eager', handler: 'image_classifier' })
  const manifest = eager['/MAR-INF/MANIFEST.json']
  manifest.model.serializedFile = 'w.pth'
  const needsTorchServe = /python -m pip install torchserve torch/
  const failing = {
    missing: [
      { python: 'import PIL.Image' },
      /no module PIL. Install it with: \S+python -m pip install pillow/,
    ],
    base: [{ python: 'from ts.torch_handler.base_handler import BaseHandler' }, needsTorchServe],
    rare: [{ python: 'from ts.utils.util import PT2Backend' }, needsTorchServe],
    syntax: [{ python: 'def handle(:' }, /SyntaxError.*handler.py, line 1/],
    classes: [
      { python: 'class A: pass\nclass B: pass' },
      /exactly one class of its own; it has A, B/,
    ],
    absent: [named('gone.py'), /no gone.py in the archive/],
    exits: [{ python: 'raise SystemExit(5)' }, /exited with code 5/],
    complains: [{ python: 'import sys; sys.exit("Set API_URL.")' }, /SystemExit: Set API_URL/],
  }
  for (const [name, [model, detail]] of Object.entries(failing)) {
    t.match((await server.add(name, model)).body, { code: 500, detail }, name)
  }
  t.equal((await server.add('memory', 'raise MemoryError')).status, 507)
  writeFiles(server.cwd, {
    'eager.mar': zipOf({ 'MAR-INF/MANIFEST.json': manifest, 'w.pth': 'x' }),
  })
  t.match((await server.manage('POST', '/models?url=eager.mar&initial_workers=1')).body, {
    detail: needsTorchServe,
  })
})

t.test('torch.jit.load is put back only where PyTorch has made it private', async (t) => {
  const python = dedent(`
    def handle(data, context):
        import torch.jit
        return data and [torch.jit.load()]`)
  for (const [name, ownLoad] of [
    ['private', ''],
    ['public', 'load = lambda: "public"'],
  ]) {
    const files = {
      'torch/__init__.py': '',
      'torch/jit/__init__.py': `from . import _serialization\n${ownLoad}`,
      'torch/jit/_serialization.py': 'load = lambda: "private"',
    }
    await server.add(name, { python, files })
    t.equal((await server.predict(name, '')).text, name)
  }
})

t.test('a bare model takes a Python handler from the command line', async (t) => {
  const handler = answering(`context.manifest['model']['serializedFile']`)
  const bare = await serve(t, ['a.onnx', '--handler', 'h.py'], {
    files: { 'a.onnx': affine(), 'h.py': handler },
  })
  t.equal((await bare.predict('a', '')).text, 'a.onnx')
})

t.test('an interpreter that is missing or too old is named, with the fix', async (t) => {
  const cwd = tempFolder(t, {
    ...modelFolder('m', { python: answering(1) }),
    old: '#!/bin/sh\nexit 78',
  })
  chmodSync(join(cwd, 'old'), 0o755)
  for (const [python, message] of [
    ['no-such-python', /Cannot run the Python interpreter no-such-python.*python=PATH/],
    ['./old', /old is too old. Install Python 3.8/],
  ]) {
    const { code, stderr } = await runCli(
      ['serve', 'm', '--set', `python=${python}`, ...anyPorts],
      { cwd },
    )
    t.equal(code, 1)
    t.match(stderr, message)
  }
})

t.test('install_py_dep_per_model gives each model its own packages', async (t) => {
  const files = {
    ...withRequirements('plain'),
    ...withRequirements('wrong', { requirements: '--no-index\nno-such-package' }),
  }
  const register = ({ manage }, name) => manage('POST', `/models?url=${name}&initial_workers=1`)
  const on = await servePython(t, { python: 'python3', install_py_dep_per_model: true }, { files })
  writeFiles(server.cwd, files)
  const [, wrong] = await Promise.all(['plain', 'wrong'].map((it) => register(on, it)))
  t.strictSame(JSON.parse((await on.predict('plain', '')).text), ['installed', false])
  t.notOk(readdirSync(join(on.cwd, 'plain')).includes('tiny.py'), 'the folder is not changed')
  t.match(wrong.body, {
    code: 400,
    type: 'ModelException',
    message: 'Custom pip package installation failed for model wrong',
    detail: /no-such-package/,
  })
  t.equal((await on.manage('GET', '/models/wrong')).status, 404)
  t.match((await register(server, 'plain')).body.detail, /or set install_py_dep_per_model=true/)
})

t.test('the check finds what is missing, and runs nothing', async (t) => {
  const handlers = {
    fine: 'import json, helper\nfrom ts.utils.util import PredictionException\nraise SystemExit\ndef handle(a, b): import cv2',
    deep: 'import needy\ntry:\n  import optional\nexcept ImportError: pass\nclass A: pass',
    empty: '',
    broken: 'def (',
  }
  const files = Object.fromEntries(Object.entries(handlers).map(([name, it]) => [`${name}.py`, it]))
  const folders = [tempFolder(t, { ...files, 'helper.py': '', 'needy.py': 'import sklearn.svm' })]
  const asked = [...Object.keys(handlers), 'image_classifier', 'gone'].map((handler) => ({
    handler,
    folders,
  }))
  const report = await checkPython(barePython(t), asked)
  t.strictSame(report.packages, {})
  t.strictSame(
    report.handlers.map(({ missingPackages }) => missingPackages),
    [[], ['scikit-learn'], [], [], ['torchserve', 'torch', 'pyyaml', 'torchvision', 'captum'], []],
  )
  t.match(
    report.handlers.map(({ problems }) => problems.join()),
    [/^$/, /^$/, /needs a function handle/, /not valid Python/, /^$/, /no gone.py/],
  )
})

t.test("a Python handler's GPUs are chosen as TorchServe chooses them", async (t) => {
  const plan = (settings, nvidiaCount, max) => {
    const { device, warning } = planPythonDevices(settings, { nvidiaCount }, max)
    return [device.name, device.deviceIds, warning !== undefined]
  }
  t.strictSame(plan({}, 0), ['cpu', [], false])
  t.strictSame(plan({ deviceType: 'gpu' }, 0), ['cpu', [], true])
  t.strictSame(plan({}, 4, 2), ['cuda', [0, 1], false])
  t.strictSame(plan({}, 4, 0), ['cpu', [], false])
  t.strictSame(plan({ deviceType: 'cpu' }, 4), ['cpu', [], false])
  t.strictSame(plan({ deviceIds: [3, 1] }, 4), ['cuda', [3, 1], false])
  t.strictSame(plan({ deviceIds: [0, 2] }, 2), ['cuda', [0, 1], true])
})
