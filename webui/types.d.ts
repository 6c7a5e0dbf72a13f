// The shapes that the modules share. docs/webui.md describes the stored ones.

interface Attachment {
  name: string;
  text: string;
}

// Its bytes are kept apart, under the id, so that saving a conversation does not copy them.
interface Picture {
  id: string;
  name: string;
}

interface ToolCall {
  id: string;
  name: string;
  arguments: string;
}

interface Message {
  id: string;
  parent: string; // "" for the first
  updated: number;
  role: "user" | "assistant" | "tool";
  content: string;
  files: Attachment[];
  pictures: Picture[];
  reasoning: string;
  calls: ToolCall[];
  callId: string; // of the call that a tool's message answers
  model: string;
  ending: string; // a finish_reason, "stopped", "interrupted", "edited" or "error"; "" until it ends
  error: string;
  stats: Record<string, number>;
  tokens: string; // a line of JSON for each: [text, logprob, [[text, logprob], ...]]
}

interface Conversation {
  id: string;
  title: string;
  named: number;
  updated: number;
  leaf: string; // the last message of the branch that is shown
  messages: Message[]; // a parent comes before its children
}

// What is being written. While it replaces the message `editing`, what had been typed before waits
// in `shelved`.
interface Draft {
  content: string;
  files: Attachment[];
  pictures: Picture[];
  editing?: string;
  original?: string;
  hasNewAttachments?: boolean;
  shelved?: Draft;
}

interface RequestGlance {
  number: number;
  running: boolean;
  seconds: number;
  prompt_tokens: number;
  cached_tokens: number;
  read_tokens: number;
  generated_tokens: number;
}

type Sizes = Record<"weight_bytes" | "batch_bytes" | "pool_bytes", number>;

interface Share extends Sizes {
  device: string;
  first_layer: number;
  layers: number;
  first_expert_layer: number;
  expert_layers: number;
  budget_bytes: number;
}

interface Slot {
  names: string[];
  status: "unloaded" | "downloading" | "loading" | "loaded" | "sleeping";
  pinned: boolean;
  chats?: boolean; // known once it has been opened
  hears?: boolean;
  removable?: boolean;
  level?: number;
  error?: string;
  sleeps_in_seconds?: number;
  progress?: { done_bytes: number; total_bytes: number };
  plan?: Record<"architecture" | "device" | "format", string> &
    Record<"parameters" | "context_tokens" | "kv_bits", number> &
    Sizes & { shares: Share[]; drafter?: string; drafter_bytes?: number };
  pages?: Record<"used" | "shared" | "cached" | "free", number>;
  requests: RequestGlance[];
}

// A line of /api/pull. The numbers are the bytes of one file.
interface PullProgress {
  status: string;
  total?: number;
  completed?: number;
}

interface TranscriptDelta {
  delta: string;
  progress: { seconds: number; duration: number };
}

interface Tier {
  bytes: number;
  limit_bytes: number;
  hit_pages: number;
}

interface Status {
  created: number;
  clock_seconds: number;
  page_tokens: number;
  totals: Record<
    | "running"
    | "waiting"
    | "prompt_tokens"
    | "cached_tokens"
    | "generated_tokens"
    | "first_tokens"
    | "first_token_seconds",
    number
  >;
  tiers: { host: Tier; disk: Tier };
  slots: Slot[];
}

// The libraries put themselves here.
declare var marked: any, katex: any, hljs: any;
declare function importScripts(url: string): void;
