pub struct Agent;
