// A real Kubernetes control plane on loopback, and stand-ins for what it lacks: the kubelet, the
// Prometheus operator and prometheus-adapter. With no node, its pods stay pending.
import { generateKeyPairSync, randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer } from 'node:https'
import { join } from 'node:path'
import selfsigned from 'selfsigned'
import { Agent, fetch as fetchWith } from 'undici'
import { parse, parseAllDocuments } from 'yaml'
import { call, serve } from '../../support/cli.js'
import { until } from '../../support/control.js'
import { projectRoot, tempFolder, writeFiles } from '../../support/files.js'
import { kubernetesPrograms, prometheusProgram, run } from './programs.js'
import { freePorts, startService } from './services.js'

const chart = join(projectRoot, 'deploy/helm/ortserve')

export const deployFile = (name) => parse(readFileSync(join(projectRoot, 'deploy', name), 'utf8'))

/** Runs helm with the chart and these values. All that it reads and writes is in `folder`. */
async function helm(folder, args, values) {
  const file = `values-${randomUUID()}.json`
  writeFiles(folder, { [file]: values })
  const homes = ['CACHE', 'CONFIG', 'DATA'].map((kind) => [`HELM_${kind}_HOME`, folder])
  const env = { ...Object.fromEntries(homes), KUBECONFIG: join(folder, 'kubeconfig') }
  const program = join(await kubernetesPrograms(), 'helm')
  return (await run(program, [...args, chart, '--values', file], { cwd: folder, env })).stdout
}

/** The objects of the chart, made with no cluster. */
export async function render(t, release, values, namespace = 'default') {
  const text = await helm(tempFolder(t), ['template', '--namespace', namespace, release], values)
  return parseAllDocuments(text).map((document) => document.toJS())
}

/** Starts etcd, the API server and the controller manager. */
export async function startCluster(t) {
  const programs = await kubernetesPrograms()
  const [etcdPort, peerPort, port] = await freePorts(3)
  const [etcd, peer] = [etcdPort, peerPort].map((it) => `http://127.0.0.1:${it}`)
  const [server, token] = [`https://127.0.0.1:${port}`, randomUUID()]
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 })
  const folder = tempFolder(t, {
    'accounts.key': privateKey.export({ type: 'pkcs1', format: 'pem' }),
    'tokens.csv': `${token},tester,tester,system:masters\n`,
    kubeconfig: {
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name: 'test', cluster: { server, 'certificate-authority': 'apiserver.crt' } }],
      users: [{ name: 'test', user: { token } }],
      contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
      'current-context': 'test',
    },
  })

  function start(program, isReady, flags) {
    const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`)
    return startService(t, join(programs, program), args, { cwd: folder, isReady })
  }

  let dispatcher
  t.teardown(() => dispatcher?.destroy())

  /** GETs a path, or POSTs an object to it. Rejects unless that succeeds. */
  async function api(path, object) {
    const response = await fetchWith(server + path, {
      dispatcher,
      headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
      ...(object && { method: 'POST', body: JSON.stringify(object) }),
    })
    const text = await response.text()
    if (!response.ok) throw new Error(`${path} gave ${response.status}: ${text}`)
    return text.startsWith('{') ? JSON.parse(text) : text
  }

  /** Makes an object of the whole cluster, and waits for one of its conditions. */
  async function establish(collection, object, condition) {
    await api(collection, object)
    await until(async () => {
      const { status } = await api(`${collection}/${object.metadata.name}`)
      return status?.conditions?.some((it) => it.type === condition && it.status === 'True')
    })
  }

  await start('etcd', async () => (await fetch(`${etcd}/health`)).ok, {
    'data-dir': 'etcd',
    'listen-client-urls': etcd,
    'advertise-client-urls': etcd,
    'listen-peer-urls': peer,
    'initial-advertise-peer-urls': peer,
    'initial-cluster': `default=${peer}`,
  })
  async function isApiReady() {
    const ca = readFileSync(join(folder, 'apiserver.crt'))
    await dispatcher?.destroy()
    dispatcher = new Agent({ connect: { ca } })
    return api('/readyz')
  }
  await start('kube-apiserver', isApiReady, {
    'bind-address': '127.0.0.1',
    'advertise-address': '127.0.0.1',
    'secure-port': port,
    'endpoint-reconciler-type': 'none',
    'etcd-servers': etcd,
    'cert-dir': '.',
    'token-auth-file': 'tokens.csv',
    'authorization-mode': 'RBAC',
    'service-account-issuer': server,
    'service-account-key-file': 'accounts.key',
    'service-account-signing-key-file': 'accounts.key',
    'service-cluster-ip-range': '192.0.2.0/24',
  })
  const hasControllers = () => api('/api/v1/namespaces/default/serviceaccounts/default')
  await start('kube-controller-manager', hasControllers, {
    kubeconfig: 'kubeconfig',
    'bind-address': '127.0.0.1',
    'secure-port': 0,
    'leader-elect': false,
    controllers: 'deployment,replicaset,horizontalpodautoscaling,serviceaccount',
    'horizontal-pod-autoscaler-sync-period': '500ms',
    'kube-api-qps': 200,
  })

  return {
    api,
    establish,
    /** Installs or upgrades, and resolves with what helm prints. */
    install: (namespace, release, values) =>
      helm(folder, ['upgrade', '--install', '--namespace', namespace, release], values),
    /** Defines another project's kind, with no schema and no controller. */
    define(group, version, kind) {
      const plural = `${kind.toLowerCase()}s`
      const openAPIV3Schema = { type: 'object', 'x-kubernetes-preserve-unknown-fields': true }
      const versions = [{ name: version, served: true, storage: true, schema: { openAPIV3Schema } }]
      const spec = { group, scope: 'Namespaced', names: { kind, plural }, versions }
      const collection = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions'
      return establish(
        collection,
        { metadata: { name: `${plural}.${group}` }, spec },
        'Established',
      )
    },
  }
}

/**
 * In the kubelet's place: runs the built server with a container's arguments and variables. Each
 * volume is a new folder that holds `volumes[mountPath]`, and each port a free one on loopback.
 * Resolves once the server listens.
 */
export async function runContainer(t, container, { volumes = {}, secret }) {
  const root = tempFolder(t)
  const mounts = container.volumeMounts.map(({ mountPath }) => mountPath)
  for (const path of mounts) writeFiles(join(root, path), { '.keep': '', ...volumes[path] })
  const numbers = [8080, 8081, 8082, 7070, 7071]
  const free = await freePorts(numbers.length)
  const ports = Object.fromEntries(numbers.map((number, i) => [number, free[i]]))
  const local = (text) =>
    text
      .replace(new RegExp(`(?<=^|=)(${mounts.join('|')})(?=/|$)`), (path) => root + path)
      .replace('0.0.0.0', '127.0.0.1')
      .replace(new RegExp(`(?<=[:=])(${numbers.join('|')})$`), (number) => ports[number])

  const env = { TMPDIR: local('/tmp') }
  for (const { name, value, valueFrom } of container.env ?? []) {
    env[name] = valueFrom ? await secret(valueFrom.secretKeyRef) : local(value)
  }
  const expand = (text) =>
    text.replace(/\$\$|\$\((\w+)\)/g, (all, name) => (name ? (env[name] ?? all) : '$'))
  const [command, ...args] = container.args.map(expand).map(local)
  if (command !== 'serve') throw new Error(`The container runs "${command}".`)
  const cwd = local(container.workingDir)
  const server = await serve(t, args, { cwd, env, ports: [], until: /^Listening/ })

  const urlOf = (port) => {
    const number = container.ports?.find(({ name }) => name === port)?.containerPort ?? port
    return `http://127.0.0.1:${ports[number]}`
  }
  /** Whether the container's probe of this kind passes. */
  async function probe(kind) {
    const { port, path } = container[`${kind}Probe`].httpGet
    return (await call(urlOf(port) + path)).status < 400
  }
  return { ...server, env, local, urlOf, probe }
}

/** A real Prometheus. In the operator's place, `configure` gives it targets and rules. */
export async function startPrometheus(t) {
  const [port] = await freePorts(1)
  const url = `http://127.0.0.1:${port}`
  const cwd = tempFolder(t, { 'config.yml': {} })
  const flags = ['--config.file=config.yml', '--storage.tsdb.path=data', '--web.enable-lifecycle']
  await startService(
    t,
    await prometheusProgram(),
    [...flags, `--web.listen-address=127.0.0.1:${port}`],
    {
      cwd,
      isReady: async () => (await fetch(`${url}/-/ready`)).ok,
    },
  )
  return {
    url,
    async configure(targets, groups = []) {
      const config = {
        global: { scrape_interval: '500ms', evaluation_interval: '500ms' },
        rule_files: ['rules.yml'],
        scrape_configs: [{ job_name: 'pods', static_configs: targets }],
      }
      writeFiles(cwd, { 'config.yml': config, 'rules.yml': { groups } })
      const { status, text } = await call(`${url}/-/reload`, { method: 'POST' })
      if (status !== 200) throw new Error(text)
    },
    /** The value of each series that an expression gives. */
    async query(query) {
      const { body } = await call(`${url}/api/v1/query?${new URLSearchParams({ query })}`)
      if (body.status !== 'success') throw new Error(`${query}: ${body.error}`)
      return body.data.result.map(({ value }) => Number(value[1]))
    },
  }
}

/** In prometheus-adapter's place: answers the external metrics API by our rule for it. */
export async function startAdapter(t, cluster, prometheus) {
  const [rule] = deployFile('helm/prometheus-adapter-values.yaml').rules.external
  const [group, version] = ['external.metrics.k8s.io', 'v1beta1']
  const groupVersion = `${group}/${version}`
  let pause

  function values(namespace, name, selector) {
    const labels = [...selector.split(',').map((it) => it.split('=')), ['namespace', namespace]]
    const matchers = labels.map(([label, value]) => `${label}="${value}"`).join()
    return prometheus.query(
      rule.metricsQuery.replaceAll('<<.Series>>', name).replaceAll('<<.LabelMatchers>>', matchers),
    )
  }

  async function answer({ pathname, searchParams }) {
    if (pathname === `/apis/${groupVersion}`) {
      return { kind: 'APIResourceList', apiVersion: 'v1', groupVersion, resources: [] }
    }
    const [, namespace, metricName] = /\/namespaces\/([^/]+)\/(\w+)$/.exec(pathname) ?? []
    if (!metricName || !rule.seriesQuery.startsWith(`${metricName}{`)) return undefined
    if ((await prometheus.query(rule.seriesQuery)).length === 0) return undefined
    let [found, awaited] = []
    do {
      awaited = pause
      await awaited
      found = await values(namespace, metricName, searchParams.get('labelSelector'))
    } while (awaited !== pause)
    const timestamp = new Date().toISOString()
    const items = found.map((it) => ({ metricName, timestamp, value: `${Math.round(it * 1000)}m` }))
    return { kind: 'ExternalMetricValueList', apiVersion: groupVersion, metadata: {}, items }
  }

  const { private: key, cert } = await selfsigned.generate(undefined, { keyType: 'ec' })
  const server = createServer({ key, cert }, async (request, response) => {
    const [status, body] = await answer(new URL(request.url, 'https://127.0.0.1')).then(
      (found) => [found ? 200 : 404, found ?? {}],
      ({ message }) => [500, { message }],
    )
    response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => server.close().closeAllConnections())

  await cluster.api('/api/v1/namespaces/default/services', {
    metadata: { name: 'adapter' },
    spec: { type: 'ExternalName', externalName: '127.0.0.1' },
  })
  const service = { namespace: 'default', name: 'adapter', port: server.address().port }
  const order = { groupPriorityMinimum: 100, versionPriority: 100 }
  const spec = { group, version, service, insecureSkipTLSVerify: true, ...order }
  await cluster.establish(
    '/apis/apiregistration.k8s.io/v1/apiservices',
    { metadata: { name: `${version}.${group}` }, spec },
    'Available',
  )
  return {
    values,
    /** Answers nothing until `work` is done, so that the autoscaler sees it as one change. */
    pauseDuring(work) {
      pause = work()
      return pause
    },
  }
}
