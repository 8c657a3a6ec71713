import type { Cluster } from '../../storage/cluster.js'
import type { Address, RecordStore } from '../../storage/record-store.js'
import type { Deployment } from './record.js'

/** Which replica is deploying a model. Only it may write that deployment's record. */
interface Claim {
  readonly name: string
  /** Undefined once the deployment is over. */
  readonly id: string | undefined
  readonly replica: string
  readonly isCancelled?: boolean | undefined
}

const claimCollection = 'deploying'
const deploymentCollection = 'deployments'

/** Of a deployment's claim on its model, and of its record. */
function addressesOf(name: string, id: string): [Address<Claim>, Address<Deployment>] {
  return [
    { collection: claimCollection, key: name },
    { collection: deploymentCollection, key: id },
  ]
}

/** The records of deployments, and which server runs each. */
export class DeploymentStore {
  /** A server that runs alone is the only one that lives. */
  readonly #replica: string

  constructor(
    private readonly recordStore: RecordStore,
    private readonly cluster: Cluster | undefined,
  ) {
    this.#replica = cluster?.replica ?? 'alone'
  }

  list(): Promise<Deployment[]> {
    return this.recordStore.list(deploymentCollection)
  }

  /** Resolves with false, and stores nothing, if another deployment of that model is in progress. */
  create(deployment: Deployment): Promise<boolean> {
    const { id, name } = deployment
    const [claim, address] = addressesOf(name, id)
    return this.recordStore.transact([claim, address], (records) => {
      if (records.get(claim)?.id !== undefined) return false
      records.set(claim, { name, id, replica: this.#replica })
      records.set(address, deployment)
      return true
    })
  }

  /** Resolves with the claim, or with nothing if the deployment is another's now, and was not saved. */
  save(deployment: Deployment): Promise<Claim | undefined> {
    const copy = structuredClone(deployment)
    const [claimed, address] = addressesOf(copy.name, copy.id)
    return this.recordStore.transact([claimed, address], (records) => {
      const claim = records.get(claimed)
      if (claim?.id !== copy.id || claim.replica !== this.#replica) return undefined
      records.set(address, copy)
      if (copy.state !== 'running') records.set(claimed, { ...claim, id: undefined })
      return claim
    })
  }

  /** Takes over the unfinished deployments that no living server runs. This one runs those in `running`. */
  async adopt(running: ReadonlySet<string>): Promise<Deployment[]> {
    const isRunning = async (id: string, replica: string): Promise<boolean | undefined> =>
      replica === this.#replica ? running.has(id) : this.cluster?.isAlive(replica)
    const adopted: Deployment[] = []
    for (const { name, id, replica } of await this.recordStore.list<Claim>(claimCollection)) {
      if (id === undefined || (await isRunning(id, replica))) continue
      const [claimed, address] = addressesOf(name, id)
      const deployment = await this.recordStore.transact([claimed, address], (records) => {
        const claim = records.get(claimed)
        if (claim?.id !== id || claim.replica !== replica) return undefined
        records.set(claimed, { ...claim, replica: this.#replica })
        return records.get(address)
      })
      if (deployment !== undefined) adopted.push(deployment)
    }
    return adopted.sort((one, other) => one.createdAt - other.createdAt)
  }

  /** Its server sees this when it next saves. */
  requestCancel({ id, name }: Pick<Deployment, 'id' | 'name'>): Promise<void> {
    const [claimed] = addressesOf(name, id)
    return this.recordStore.transact([claimed], (records) => {
      const claim = records.get(claimed)
      if (claim?.id === id) records.set(claimed, { ...claim, isCancelled: true })
    })
  }
}
