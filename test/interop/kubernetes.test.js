import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { call } from '../support/cli.js'
import { gatedHandler, openGate, slowLoadingHandler, until } from '../support/control.js'
import { modelFolder, projectRoot } from '../support/files.js'
import { affine } from '../support/graphs.js'
import {
  deployFile,
  render,
  runContainer,
  startAdapter,
  startCluster,
  startPrometheus,
} from './support/kubernetes.js'

const namespace = 'serving'
const least = {
  image: { repository: 'registry.example.com/ortserve' },
  config: { load_models: 'a' },
}
const [cluster, prometheus] = await Promise.all([startCluster(t), startPrometheus(t)])
const [adapter] = await Promise.all([
  startAdapter(t, cluster, prometheus),
  cluster.define('monitoring.coreos.com', 'v1', 'ServiceMonitor'),
  cluster.define('monitoring.coreos.com', 'v1', 'PrometheusRule'),
  cluster.define('keda.sh', 'v1alpha1', 'ScaledObject'),
  // So a pod exists only if it meets Kubernetes' strictest standard.
  cluster.api('/api/v1/namespaces', {
    metadata: { name: namespace, labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } },
  }),
])

const groups = {
  deployments: 'apis/apps/v1',
  horizontalpodautoscalers: 'apis/autoscaling/v2',
  ingresses: 'apis/networking.k8s.io/v1',
  networkpolicies: 'apis/networking.k8s.io/v1',
  poddisruptionbudgets: 'apis/policy/v1',
  prometheusrules: 'apis/monitoring.coreos.com/v1',
  scaledobjects: 'apis/keda.sh/v1alpha1',
  servicemonitors: 'apis/monitoring.coreos.com/v1',
}
const pathOf = (kind) => `/${groups[kind] ?? 'api/v1'}/namespaces/${namespace}/${kind}`
const get = (kind, name) => cluster.api(`${pathOf(kind)}/${name}`)

async function selected(kind, labels) {
  const labelSelector = Object.entries(labels).map((pair) => pair.join('='))
  return (await cluster.api(`${pathOf(kind)}?${new URLSearchParams({ labelSelector })}`)).items
}
const ofRelease = (release, kind) => selected(kind, { 'app.kubernetes.io/instance': release })
const secret = async ({ name, key }) => atob((await get('secrets', name)).data[key])
const bearer = (key) => ({ headers: { authorization: `Bearer ${key}` } })

t.test('a release runs, and follows its demand', async (t) => {
  const values = (autoscaling) => ({
    ...least,
    config: {
      model_store: '/models',
      load_models: ['gated', 'slow'],
      job_queue_size: 300,
      max_request_size: 100_000_000,
      models: { gated: { '1.0': { batchSize: 7, maxBatchDelay: 1 } } },
    },
    shutdown: { delaySeconds: 900, drainSeconds: 60 },
    serviceMonitor: { enabled: true },
    volumes: [{ name: 'models', persistentVolumeClaim: { claimName: 'models' } }],
    volumeMounts: [{ name: 'models', mountPath: '/models', readOnly: true }],
    autoscaling: { kind: 'hpa', targetDemand: 4, maxReplicas: 60, ...autoscaling },
  })
  const install = (autoscaling) => cluster.install(namespace, 'web', values(autoscaling))
  const notes = await install()
  const name = 'web-ortserve'
  const pod = await until(async () => (await ofRelease('web', 'pods'))[0])
  const models = {
    ...modelFolder('gated', { handler: gatedHandler }),
    ...modelFolder('slow', { handler: slowLoadingHandler }),
  }
  const [container] = pod.spec.containers
  const server = await runContainer(t, container, { volumes: { '/models': models }, secret })
  const store = { cwd: server.local('/models') }
  const asCaller = bearer(server.env.TS_INFERENCE_KEYS)
  const asOperator = bearer(server.env.TS_MANAGEMENT_KEYS)
  const probes = () => Promise.all(['startup', 'readiness', 'liveness'].map(server.probe))

  // As the operator does: from the monitor to the service, and from that to the pod's port.
  const [monitor] = await ofRelease('web', 'servicemonitors')
  const scraped = await selected('services', monitor.spec.selector.matchLabels)
  const targets = scraped.map(({ metadata, spec }) => {
    const { targetPort } = spec.ports.find((it) => it.name === monitor.spec.endpoints[0].port)
    const labels = { namespace, service: metadata.name }
    return { targets: [new URL(server.urlOf(targetPort)).host], labels }
  })
  // A release of the same name in another namespace must not count.
  targets.push({ ...targets[0], labels: { ...targets[0].labels, namespace: 'other' } })
  await prometheus.configure(targets)

  const autoscaler = () => get('horizontalpodautoscalers', name)
  const untilAutoscalerSees = (average) =>
    until(async () => {
      const { currentMetrics } = (await autoscaler()).status
      return currentMetrics?.[0].external?.current.averageValue === average
    })
  const untilReplicas = (isWanted) =>
    until(async () => {
      const deployment = await get('deployments', name)
      return isWanted(deployment.spec.replicas) && deployment
    })
  const untilDemand = (count) =>
    until(async () => {
      const [demand] = await prometheus.query(`ortserve_demand{namespace="${namespace}"}`)
      return demand === count
    })
  const responses = []
  /** Adds clients whom the gated model keeps waiting, until they are so many. */
  const raiseDemandTo = (count) =>
    adapter.pauseDuring(() => {
      while (responses.length < count) responses.push(server.predict('gated', 'x', asCaller))
      return untilDemand(count)
    })

  await t.test('the pod is alive while it loads, and ready once it is warm', async (t) => {
    t.strictSame(await probes(), [false, false, true])
    openGate(store, 'slow')
    await server.logged(/^Ready/)
    t.strictSame(await probes(), [true, true, true])
  })

  await t.test("the server has the chart's settings and keys", async (t) => {
    t.strictSame(
      server.logs.filter(({ level }) => level !== 'info'),
      [],
    )
    const { body } = await server.manage('GET', '/models/gated', asOperator)
    t.equal(body[0].batchSize, 7)
    t.equal((await server.predict('slow', Buffer.alloc(8_000_000), asCaller)).text, 'loaded')
    t.equal((await server.predict('slow', 'x')).status, 400)
    t.equal((await server.manage('GET', '/models', asCaller)).status, 400)
    t.match(notes, /belongs\sto one pod and is lost with it/)
  })

  await t.test('200 waiting requests take it from 1 replica to 50 in one step', async (t) => {
    t.equal(scraped.length, 1, 'each pod is scraped once')
    await untilAutoscalerSees('0')
    const before = await get('deployments', name)
    t.equal(before.spec.replicas, 1)
    await raiseDemandTo(200)
    const after = await untilReplicas((count) => count > 1)
    t.equal(after.spec.replicas, 50)
    t.equal(after.metadata.generation, before.metadata.generation + 1, 'by one change')
    await until(async () => (await get('deployments', name)).status.replicas === 50)
    t.equal((await ofRelease('web', 'pods')).length, 50)
    t.strictSame(await probes(), [true, true, true], 'a backlog fails no probe')
  })

  await t.test('an upgrade keeps the keys and the count, and warm spares add to it', async (t) => {
    await install({ warmSpares: 7 })
    t.equal((await get('deployments', name)).spec.replicas, 50)
    t.equal(await secret({ name: `${name}-keys`, key: 'inference' }), server.env.TS_INFERENCE_KEYS)
    t.equal(
      await secret({ name: `${name}-keys`, key: 'management' }),
      server.env.TS_MANAGEMENT_KEYS,
    )
    const [rule] = await ofRelease('web', 'prometheusrules')
    await prometheus.configure(targets, rule.spec.groups)
    t.equal((await untilReplicas((count) => count !== 50)).spec.replicas, 57)
  })

  await t.test("KEDA's query asks for the same count, with the same behavior", async (t) => {
    const keda = { serverAddress: prometheus.url }
    await cluster.install(namespace, 'other', values({ kind: 'keda', keda }))
    t.strictSame(await ofRelease('other', 'horizontalpodautoscalers'), [])
    t.strictSame(await ofRelease('web', 'scaledobjects'), [])
    const [unscraped] = await ofRelease('other', 'scaledobjects')
    t.strictSame(
      await prometheus.query(unscraped.spec.triggers[0].metadata.query),
      [],
      'no pod, no value',
    )

    const objects = await render(t, 'web', values({ kind: 'keda', keda, warmSpares: 7 }), namespace)
    const { spec } = objects.find(({ kind }) => kind === 'ScaledObject')
    const { query, threshold } = spec.triggers[0].metadata
    t.strictSame(await prometheus.query(query), [57 * Number(threshold)])
    t.equal(spec.scaleTargetRef.name, name)
    t.hasStrict(
      (await autoscaler()).spec.behavior,
      spec.advanced.horizontalPodAutoscalerConfig.behavior,
    )
  })

  await t.test('a stopping pod turns unready, stays alive and answers all', async (t) => {
    t.equal(pod.spec.terminationGracePeriodSeconds, 960)
    server.stop()
    await until(async () => !(await server.probe('readiness')))
    t.ok(await server.probe('liveness'))
    t.equal((await server.predict('slow', 'x', asCaller)).status, 200, 'a late request is served')
    openGate(store, 'gated')
    t.strictSame(
      (await Promise.all(responses)).map(({ status }) => status),
      Array(200).fill(200),
    )
  })

  await t.test('with no demand the count is held at first, and ends at the spares', async (t) => {
    await untilDemand(0)
    // The spares' demand of 28, over 57 replicas.
    await untilAutoscalerSees('492m')
    t.equal((await get('deployments', name)).spec.replicas, 57)
    const policies = [{ type: 'Percent', value: 100, periodSeconds: 1 }]
    await install({
      warmSpares: 7,
      behavior: { scaleDown: { stabilizationWindowSeconds: 0, policies } },
    })
    t.equal((await untilReplicas((count) => count !== 57)).spec.replicas, 7)
  })

  await t.test('with no pod to scrape, the spares alone give no value', async (t) => {
    await server.stop('SIGKILL')
    await untilDemand(undefined)
    t.strictSame(await prometheus.query('ortserve:spare_demand'), [28])
    t.strictSame(await adapter.values(namespace, 'ortserve_demand', `service=${name}-metrics`), [])
  })
})

t.test('with every option on, the management ports stay inside', async (t) => {
  // As long as a release's name may be, and what YAML would read as a number.
  const release = '1'.repeat(53)
  const awkward = '^https://models[.]example[.]com/\\d+: #"$(HF_HOME)" {{ .Release }}\n- a$'
  const notes = await cluster.install(namespace, release, {
    image: { ...least.image, tag: '1.10', pullSecrets: ['007'] },
    config: { ...least.config, allowed_urls: awkward },
    replicas: 2,
    auth: { existingSecret: 'true' },
    jobStore: { existingSecret: 'null', key: '0' },
    aws: { existingSecret: '1e3' },
    gpu: { count: 2 },
    service: { type: 'LoadBalancer' },
    ingress: { enabled: true, host: '*.example.com', className: 'no', tlsSecret: 'off' },
    networkPolicy: { enabled: true, managementFrom: [] },
    stateVolume: {
      ephemeral: {
        volumeClaimTemplate: {
          spec: { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '9Gi' } } },
        },
      },
    },
    podLabels: { team: 'yes', 'app.kubernetes.io/name': 'mine' },
    nodeSelector: { gpu: 'true' },
  })
  const all = (kind) => ofRelease(release, kind)
  const { metadata, spec } = await until(async () => (await all('pods'))[1])
  const [container] = spec.containers
  const secrets = container.env.filter(({ valueFrom }) => valueFrom)
  t.strictSame(Object.fromEntries(secrets.map((it) => [it.name, it.valueFrom.secretKeyRef])), {
    TS_INFERENCE_KEYS: { name: 'true', key: 'inference' },
    TS_MANAGEMENT_KEYS: { name: 'true', key: 'management' },
    TS_JOB_STORE: { name: 'null', key: '0' },
  })
  t.strictSame(container.envFrom, [{ secretRef: { name: '1e3' } }])
  t.strictSame(await all('secrets'), [])
  t.notMatch(notes, /one pod/)
  t.equal(container.image, `${least.image.repository}:1.10`)
  t.ok(container.args.includes(`--set=allowed_urls=${awkward.split('$').join('$$')}`))
  t.hasStrict(container.resources.limits, { 'nvidia.com/gpu': '2', cpu: '2' })
  t.ok(container.securityContext.readOnlyRootFilesystem)
  t.strictSame(Object.keys(spec.volumes[0]), ['name', 'ephemeral'])
  t.strictSame(spec.nodeSelector, { gpu: 'true' })
  const [budget] = await all('poddisruptionbudgets')
  t.hasStrict(metadata.labels, { ...budget.spec.selector.matchLabels, team: 'yes' })

  const services = await all('services')
  const numberOf = (port) => container.ports.find(({ name }) => name === port).containerPort
  const reach = ({ spec }) => [spec.type, ...spec.ports.map((it) => numberOf(it.targetPort))]
  t.strictSame(services.map(reach), [
    ['LoadBalancer', 8080, 7070],
    ['ClusterIP', 8081, 7071],
    ['ClusterIP', 8082],
  ])
  const [ingress] = await all('ingresses')
  t.strictSame(
    ingress.spec.rules.flatMap(({ http }) => http.paths.map(({ backend }) => backend.service)),
    [{ name: services[0].metadata.name, port: { name: 'http' } }],
  )
  const [policy] = await all('networkpolicies')
  t.strictSame(
    policy.spec.ingress.flatMap(({ ports }) => ports.map(({ port }) => port)),
    [8080, 7070, 8082],
  )
})

t.test('wrong values are rejected, by name', async (t) => {
  const config = (more) => ({ config: { ...least.config, ...more } })
  for (const [values, reason] of [
    [{ image: {} }, /Set image\.repository/],
    [{ config: {} }, /nothing to serve/],
    [config({ management_address: 'http://127.0.0.1:8080' }), /sets management_address itself/],
    [config({ job_store: 'postgres://db.example.com' }), /Use jobStore\.existingSecret/],
    [{ auth: { enabled: false, existingSecret: 'keys' } }, /would have no effect/],
    [{ autoscaling: { kind: 'both' } }, /autoscaling.kind/],
    [{ autoscaling: { maxReplica: 3 } }, /maxReplica'/],
    [{ autoscaling: { minReplicas: 51 } }, /above autoscaling\.maxReplicas/],
    [{ autoscaling: { warmSpares: 1 } }, /needs autoscaling\.kind/],
    [{ autoscaling: { kind: 'hpa', warmSpares: 1 } }, /needs serviceMonitor\.enabled/],
    [{ autoscaling: { kind: 'keda' } }, /Set autoscaling\.keda\.serverAddress/],
  ]) {
    await t.rejects(render(t, 'web', { ...least, ...values }), { stderr: reason }, reason.source)
  }
})

t.test("the chart's version of the server is the package's", async (t) => {
  const { version } = JSON.parse(readFileSync(join(projectRoot, 'package.json'), 'utf8'))
  t.equal(deployFile('helm/ortserve/Chart.yaml').appVersion, version)
})

t.test("KServe's runtime serves what is mounted, under the service's name", async (t) => {
  const [container] = deployFile('kserve/serving-runtime.yaml').spec.containers
  // KServe fills in the name, and adds the mount. The port that no argument names must be free too.
  const args = container.args.map((it) => it.replace('{{.Name}}', 'my-service'))
  args.push('--set=management_address=http://127.0.0.1:0')
  const volumeMounts = [...container.volumeMounts, { mountPath: '/mnt/models' }]
  for (const file of ['exported.onnx', '1/model.onnx']) {
    const volumes = { '/mnt/models': { [file]: affine() } }
    const server = await runContainer(t, { ...container, args, volumeMounts }, { volumes })
    await until(() => server.probe('readiness'))
    const post = async (path, body) =>
      (await call(server.urlOf(8080) + path, { method: 'POST', body })).body
    const data = [1, 2, 3, 4]
    const inputs = [{ name: 'x', datatype: 'FP32', shape: [1, 4], data }]
    const { outputs } = await post('/v2/models/my-service/infer', { inputs })
    t.strictSame(outputs[0].data, [3, 5, 7, 9], `${file}, by v2`)
    const { predictions } = await post('/v1/models/my-service:predict', { instances: [data] })
    t.strictSame(predictions, [[3, 5, 7, 9]], `${file}, by v1`)
    t.match((await call(`${server.urlOf(8082)}/metrics`)).text, 'model_name="my-service"')
  }
})
