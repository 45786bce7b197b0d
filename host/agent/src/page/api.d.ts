// The parts of the API's JSON that the page reads. `shoal-model` defines them.

type Labels = Record<string, string>;
type Amounts = Record<string, number>;
type Settings = Record<string, unknown>;

interface Info {
  version: string;
  agent: string;
  account?: string;
}

interface Cluster {
  status: { agent: string; members: number; in_sight: number; sees_half: boolean };
}

interface Condition {
  type: string;
  status: boolean;
  reason: string;
  message: string;
}

interface Vm {
  name: string;
  uid: string;
  created_at: string;
  image?: string;
  cpu?: number;
  memory?: string;
  priority: number;
  resources?: Amounts;
  labels?: Labels;
  requires?: Labels;
  annotations?: Labels;
  status: {
    phase: string;
    reason: string;
    message: string;
    host: string | null;
    provider: string | null;
    simulated: boolean;
    assigned_cpu: number | null;
    assigned_memory_mib: number | null;
    ip: string | null;
    exit_code: number | null;
    restart_count: number;
    started_at: string | null;
    conditions: Condition[];
    pool: string | null;
    task: string | null;
    rejections: { host: string; reason: string; message: string }[];
    details: Labels;
    other_copies: { host: string; phase: string }[];
  };
}

interface Host {
  name: string;
  labels: Labels;
  prices: Amounts;
  status: {
    state: string;
    agent: string;
    address: string | null;
    version: string;
    remote: boolean;
    cordoned: boolean;
    draining?: boolean;
    providers: { name: string; ready: boolean; message: string }[];
    images: string[];
    capacity: Amounts;
    used: Amounts;
    vms: number;
    unknown_vms: string[];
  };
}

interface MemberVm {
  name: string;
  phase: string;
  host: string | null;
}

interface Pool {
  name: string;
  uid: string;
  replicas: number;
  server_group?: { policy: string };
  update: { strategy: string };
  template: { image?: string };
  status: {
    replicas: number;
    ready: number;
    updated: number;
    deleting: boolean;
    message: string;
    conditions: Condition[];
    vms: MemberVm[];
  };
}

interface Task {
  name: string;
  uid: string;
  host: string;
  status: {
    phase: string;
    message: string;
    conditions: Condition[];
    members: { kind: string; name: string; ready: boolean; message: string; vms: MemberVm[] }[];
  };
}

interface Offer {
  name: string;
  uid: string;
  cluster_id?: string;
  share?: number;
  labels: Labels;
  prices: Amounts;
  status: {
    role: "lender" | "borrower";
    phase: string;
    link: string;
    message: string;
    withdrawn_at: string | null;
    deadline: string | null;
    capacity: Amounts;
    used: Amounts;
    largest: Amounts | null;
    vms: number;
  };
}

interface FleetEvent {
  id: string;
  type: string;
  kind: string;
  name: string;
  reason: string;
  message: string;
  account?: string;
  count: number;
  last_at: string;
}

interface Outcome {
  name: string;
  score: number | null;
  reason: string | null;
  message: string | null;
}

interface Decision {
  at: string;
  agent: string;
  policy: { name: string; settings: Settings } | null;
  host: string | null;
  failure: string | null;
  hosts: Outcome[];
  log: { level: string; message: string }[];
}

interface Choice {
  name: string;
  digest: string | null;
  settings: Settings;
  generation: number;
}

interface Policy extends Choice {
  created_at: string | null;
  status: {
    set_by: string | null;
    shadow: string | null;
    agents: {
      agent: string;
      state: string;
      policy: string | null;
      current: boolean;
      message: string | null;
    }[];
  };
}

interface Revision extends Choice {
  builtin: boolean;
  set_at: string;
  set_by: string;
  restores: number | null;
}

interface Difference {
  vm: string;
  at: string;
  live: string | null;
  candidate: string | null;
  failed: boolean;
  message: string;
}

interface Shadow extends Choice {
  created_at: string;
  status: {
    set_by: string;
    same: number;
    different: number;
    failed: number;
    skipped: number;
    differences: Difference[];
    silent_agents: string[];
    faults: string[];
  };
}

// What `h` in dom.js takes and makes.

interface Tag {
  name: string;
  props: Record<string, unknown>;
  children: Child[];
}

type Child = Tag | string | number | false | null | undefined | Child[];
