// NVIDIA's nvidia-pytriton wheel holds the real server. It is run directly, since PyTriton's own
// API would put one more process between the server and the model.
import { copyFile, mkdir, writeFile } from 'node:fs/promises'
import { delimiter, join } from 'node:path'
import { pythonEnvironment, run, sources } from '../install.js'
import { installPeer, pythonPeer } from '../python-peer.js'
import { oneWorker, type ServerAdapter, type Setup, workerPerCore } from '../server-adapter.js'
import { decode, encode } from './protocol.js'

export const triton: ServerAdapter = {
  name: 'triton',
  async install() {
    return `Triton (nvidia-pytriton ${await installPeer('triton', 'nvidia-pytriton')}, Python backend)`
  },
  tunings: {
    tiny: { ...oneWorker, batchSize: 64, frontEnds: 1 },
    light: oneWorker,
    compute: workerPerCore,
    resnet: workerPerCore,
    minilm: workerPerCore,
  },
  encode,
  decode,
  async prepare(setup) {
    const { source, env } = await pythonPeer('triton', setup)
    const { packages, libraries, version } = await describePython()
    const root = join(packages, 'pytriton/tritonserver')
    const model = join(setup.folder, 'models/m')
    await mkdir(join(model, '1'), { recursive: true })
    await copyFile(join(source, 'model.py'), join(model, '1/model.py'))
    // The backend's Python ignores PYTHONPATH.
    await copyFile(join(sources, 'shared/peer_models.py'), join(model, '1/peer_models.py'))
    await writeFile(join(model, 'config.pbtxt'), modelConfig(setup))
    // The wheel has a stub for each version of Python, and leaves the choice to its user.
    const stub = 'triton_python_backend_stub'
    await copyFile(
      join(root, 'python_backend_stubs', version, stub),
      join(root, 'backends/python', stub),
    )
    const flags = {
      'model-repository': join(setup.folder, 'models'),
      'backend-directory': join(root, 'backends'),
      'http-address': '127.0.0.1',
      'http-port': setup.port,
      'http-thread-count': setup.tuning.frontEnds ?? 1,
      'allow-grpc': false,
      'allow-metrics': false,
      'log-info': false,
      'exit-timeout-secs': 1,
    }
    return {
      command: [
        join(root, 'bin/tritonserver'),
        '--disable-auto-complete-config',
        ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`),
      ],
      env: {
        ...env,
        LD_LIBRARY_PATH: [libraries, join(packages, 'nvidia_pytriton.libs')].join(delimiter),
      },
      path: '/v2/models/m/infer',
    }
  },
}

type Python = Record<'packages' | 'libraries' | 'version', string>

async function describePython(): Promise<Python> {
  const script = `import json, sysconfig as s
print(json.dumps({"packages": s.get_path("purelib"), "libraries": s.get_config_var("LIBDIR"),
  "version": s.get_python_version()}))`
  return JSON.parse(
    await run(join(await pythonEnvironment('triton'), 'bin/python'), ['-c', script]),
  )
}

function modelConfig({ fixture: { kind, row }, tuning }: Setup): string {
  const typeOf = (isText: boolean): string => (isText ? 'TYPE_STRING' : 'TYPE_FP32')
  const batching = `dynamic_batching { max_queue_delay_microseconds: ${tuning.delayMs * 1000} }`
  return [
    'backend: "python"',
    `max_batch_size: ${tuning.batchSize}`,
    `input { name: "x" data_type: ${typeOf(kind !== 'tensor')} dims: [${row.x?.dims ?? 1}] }`,
    `output { name: "y" data_type: ${typeOf(kind === 'image')} dims: [-1] }`,
    `instance_group { kind: KIND_CPU count: ${tuning.workers} }`,
    tuning.batchSize > 1 ? batching : '',
  ].join('\n')
}
