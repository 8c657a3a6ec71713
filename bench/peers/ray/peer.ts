import { join } from 'node:path'
import { installPeer, pythonPeer } from '../python-peer.js'
import { oneWorker, type ServerAdapter, workerPerCore } from '../server-adapter.js'

const settings = {
  RAY_USAGE_STATS_ENABLED: '0',
  // Despite its name, this keeps a cluster on loopback on Linux too.
  RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER: '0',
  RAY_SERVE_THROUGHPUT_OPTIMIZED: '1',
  // Direct ingress gives each replica a port, for a balancer of the operator's.
  RAY_SERVE_ENABLE_DIRECT_INGRESS: '0',
  RAY_SERVE_USE_GRPC_BY_DEFAULT: '0',
}

export const ray: ServerAdapter = {
  name: 'ray',
  install: async () => `Ray Serve ${await installPeer('ray')}`,
  tunings: {
    tiny: oneWorker,
    light: oneWorker,
    compute: workerPerCore,
    resnet: workerPerCore,
    minilm: workerPerCore,
  },
  async prepare(setup) {
    const { bin, source, env } = await pythonPeer('ray', setup)
    return {
      command: [join(bin, 'python'), join(source, 'server.py')],
      env: { ...env, ...settings, RAY_TMPDIR: setup.folder },
      path: '/',
    }
  },
}
